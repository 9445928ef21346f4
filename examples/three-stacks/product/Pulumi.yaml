name: product
runtime: nodejs
options:
  refresh: always
