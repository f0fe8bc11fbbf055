// node ajv.cjs SCHEMA FILE...
const { readFileSync } = require("node:fs");
const Ajv = require("ajv/dist/2020");
const { parse } = require("yaml");

const [schema, ...files] = process.argv.slice(2);
const validateData = new Ajv({ strict: false }).compile(JSON.parse(readFileSync(schema, "utf8")));
const invalidFiles = files.filter((file) => !validateData(parse(readFileSync(file, "utf8"))));
process.exitCode = invalidFiles.length ? 1 : 0;
