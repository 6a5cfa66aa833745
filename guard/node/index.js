export { BrakeError } from "./error.js";
export { guardedFetch } from "./fetch.js";
