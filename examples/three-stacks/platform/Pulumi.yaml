name: platform
runtime: nodejs
options:
  refresh: always
