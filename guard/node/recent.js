/**
 * A map that forgets the entries that were set longest ago.
 * @template Value
 * @extends {Map<string, Value>}
 */
export class Recent extends Map {
  #limit;

  /** @param {number} limit */
  constructor(limit) {
    super();
    this.#limit = limit;
  }

  /**
   * @param {string} key
   * @param {Value} value
   */
  set(key, value) {
    this.delete(key);
    super.set(key, value);
    if (this.size > this.#limit) this.delete(this.keys().next().value ?? key);
    return this;
  }
}
