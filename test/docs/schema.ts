import { Ajv } from "ajv";
import { read } from "../support/repository.ts";

/** Each format in the schema has a pattern beside it. */
const ajv = new Ajv({ allowUnionTypes: true, validateFormats: false });

export const validate = ajv.compile(JSON.parse(read("docs/stack.schema.json")));
