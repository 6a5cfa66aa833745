-- All that changes the store. KEYS[1] is PREFIX:format. ARGV holds the format that the caller expects, an
-- operation and its arguments. Every other key starts with PREFIX:{PREFIX:format}: so that a cluster keeps
-- them all in one slot, and every key that an operation touches is in KEYS.
--
--   r:KEY           16 hex digits of version, then the value
--   ranking:NAME    a sorted set of keys by rank
--   expiry:NAME     when each key of that ranking expires, as the members of a sorted set cannot
--   receipt:VERSION proof that a commit was made, for a client that lost the reply
--   lease           the token of the exclusive writer
--   migrator        the token of the process that is migrating the store

local RECEIPT_SECONDS, SHED_STEP, ABSENT = 300, 500, '0000000000000000'

local format, stored = ARGV[1], redis.call('GET', KEYS[1])
if stored and stored ~= format then return redis.error_reply('FORMAT differs') end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Takes expired keys off a ranking. True if none is left.
local function shed(ranking, expiry, limit)
  local due = redis.call('ZRANGEBYSCORE', expiry, '-inf', now - 1, 'LIMIT', 0, limit)
  if #due > 0 then
    redis.call('ZREM', ranking, unpack(due))
    redis.call('ZREM', expiry, unpack(due))
  end
  return #due < limit
end

-- A ranking expires with its last key, so one that nobody reads again leaves nothing behind.
local function renew(ranking, expiry)
  local last = redis.call('ZREVRANGE', expiry, 0, 0, 'WITHSCORES')[2]
  for _, set in ipairs(last and {ranking, expiry} or {}) do
    if last == 'inf' then redis.call('PERSIST', set) else redis.call('PEXPIREAT', set, tonumber(last)) end
  end
end

local operations = {}

-- KEYS: the format, the receipt, each ranking followed by its expiry, and from `first` on the records.
-- `writes` and `expected` list the records in that order, and a key's name starts at character `name_at`.
function operations.commit(version, first, name_at, expected, writes, values)
  local receipt = KEYS[2]
  if redis.call('EXISTS', receipt) == 1 then return {} end

  local stale = {}
  for number, wanted in ipairs(cjson.decode(expected)) do
    if wanted ~= '' then
      local record = KEYS[first + number - 1]
      local found = redis.call('GETRANGE', record, 0, 15)
      if (found == '' and ABSENT or found) ~= wanted then stale[#stale + 1] = string.sub(record, name_at) end
    end
  end
  if #stale > 0 then return stale end

  -- A script has no rollback, so whatever can fail is tried first: a key of another type, a missing right,
  -- a full memory. The server tests memory only at a script's first write.
  writes = cjson.decode(writes)
  redis.call('SET', receipt, '', 'XX')
  redis.call('DEL', receipt)
  for set = 3, first - 1 do
    redis.call('ZADD', KEYS[set], 'XX', 0, '')
    redis.call('ZREM', KEYS[set], '')
  end

  redis.call('SET', receipt, '', 'EX', RECEIPT_SECONDS)
  if not stored then redis.call('SET', KEYS[1], format) end
  local start, ranked = 1, {}
  for number, write in ipairs(writes) do
    local record, size, ttl, set, rank = KEYS[first + number - 1], unpack(write)
    if size < 0 then
      redis.call('DEL', record)
    else
      local value = version .. string.sub(values, start, start + size - 1)
      start = start + size
      if ttl > 0 then redis.call('SET', record, value, 'EX', ttl) else redis.call('SET', record, value) end
    end
    if set > 0 then
      local key = string.sub(record, name_at)
      ranked[set] = (ranked[set] or 0) + 1
      if size < 0 then
        redis.call('ZREM', KEYS[set], key)
        redis.call('ZREM', KEYS[set + 1], key)
      else
        redis.call('ZADD', KEYS[set], rank, key)
        redis.call('ZADD', KEYS[set + 1], ttl > 0 and now + ttl * 1000 or 'inf', key)
      end
    end
  end
  for set = 3, first - 1, 2 do
    shed(KEYS[set], KEYS[set + 1], math.min(20 + ranked[set], 10 * SHED_STEP))
    renew(KEYS[set], KEYS[set + 1])
  end
  return {}
end

-- KEYS: the format, a ranking and its expiry. Both give nil while there may be more to shed.
function operations.top(first, last)
  return shed(KEYS[2], KEYS[3], SHED_STEP) and redis.call('ZREVRANGE', KEYS[2], first, last)
end

function operations.between(low, high, offset, limit)
  return shed(KEYS[2], KEYS[3], SHED_STEP)
    and redis.call('ZRANGEBYSCORE', KEYS[2], low, high, 'LIMIT', offset, limit)
end

-- KEYS: the format and a lease. Takes or renews the lease, and with `new_format` also sets the format.
function operations.acquire(token, milliseconds, new_format)
  if (redis.call('GET', KEYS[2]) or token) ~= token then return false end
  if new_format then redis.call('SET', KEYS[1], new_format) end
  return redis.call('SET', KEYS[2], token, 'PX', milliseconds)
end

function operations.release(token)
  return redis.call('GET', KEYS[2]) == token and redis.call('DEL', KEYS[2])
end

-- KEYS: the format, and the keys to delete.
function operations.delete()
  for number = 2, #KEYS do redis.call('DEL', KEYS[number]) end
end

return operations[ARGV[2]](unpack(ARGV, 3))
