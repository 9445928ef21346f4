name: app
runtime: nodejs
