// Settlements on disk, so that a process that ends during an outage loses no spend. They hold no text.

import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

/** @typedef {Pick<import("./settlement.js").Settlement, "id" | "route" | "body" | "reservation">} Entry */

/** Each settlement is a file, whose name gives the version of its format. */
const SUFFIX = ".1.json";

/** Any guard of the same sidecar may deliver a settlement, since a repeat charges nothing. */
export class Journal {
  /** @param {string} url */
  constructor(url) {
    const state = process.env.XDG_STATE_HOME || join(attempt(homedir) ?? "/", ".local", "state");
    const name = createHash("sha256").update(url).digest("hex").slice(0, 16);
    this.folder = join(state, "spanbrake", "node-settlements", name);
  }

  /**
   * False if it could not be written.
   * @param {Entry} entry
   */
  save(entry) {
    return !!attempt(() => {
      const file = join(this.folder, entry.id + SUFFIX);
      mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      writeFileSync(`${file}.new`, JSON.stringify(entry), { mode: 0o600 });
      renameSync(`${file}.new`, file);
      return true;
    });
  }

  /** @returns {Entry[]} */
  read() {
    const names = (attempt(() => readdirSync(this.folder)) ?? []).filter((name) => name.endsWith(SUFFIX));
    return names.flatMap((name) => attempt(() => JSON.parse(readFileSync(join(this.folder, name), "utf8"))) ?? []);
  }

  /** @param {string} id */
  remove(id) {
    attempt(() => rmSync(join(this.folder, id + SUFFIX)));
  }
}

/**
 * The disk may be read-only or full, and another process may have removed a file. Calls must go on.
 * @template Result
 * @param {() => Result} work
 */
function attempt(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}
