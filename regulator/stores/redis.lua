-- All that changes the store. ARGV: the key prefix, our format, an operation and its arguments.
--
--   format          the version of the stored format
--   record:KEY      16 hex digits of version, then the value
--   ranking:NAME    a sorted set of keys by rank
--   expiries        when each ranked key expires, as the members of a sorted set cannot
--   receipt:VERSION proof that a commit was made, for a client that lost the reply
--   lease           the token of the exclusive writer

local prefix, format = ARGV[1], ARGV[2]
local RECEIPT_SECONDS, SHED_STEP, ABSENT = 300, 500, '0000000000000000'
local expiries = prefix .. 'expiries'

local stored = redis.call('GET', prefix .. 'format')
if stored and not (string.match(stored, '^%d+$') and tonumber(stored) <= tonumber(format)) then
  return redis.error_reply('FORMAT refused')
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function shed(limit)
  local due = redis.call('ZRANGEBYSCORE', expiries, '-inf', now - 1, 'LIMIT', 0, limit)
  for _, entry in ipairs(due) do
    local length, rest = string.match(entry, '^(%d+):(.*)$')
    redis.call('ZREM', prefix .. 'ranking:' .. string.sub(rest, 1, length), string.sub(rest, length + 1))
    redis.call('ZREM', expiries, entry)
  end
  return #due
end

local operations = {}

function operations.commit(version, expected, writes, values)
  local receipt = prefix .. 'receipt:' .. version
  if redis.call('EXISTS', receipt) == 1 then return {} end

  local stale = {}
  for key, wanted in pairs(cjson.decode(expected)) do
    local found = redis.call('GETRANGE', prefix .. 'record:' .. key, 0, 15)
    if (found == '' and ABSENT or found) ~= wanted then stale[#stale + 1] = key end
  end
  if #stale > 0 then return stale end

  -- A script has no rollback, so whatever can fail is tried first: a key of another type, a missing right,
  -- a full memory. The server tests memory only at a script's first write.
  writes = cjson.decode(writes)
  local sets = {[expiries] = true}
  for _, write in ipairs(writes) do
    if write[4] ~= '' then sets[prefix .. 'ranking:' .. write[4]] = true end
  end
  for set in pairs(sets) do
    redis.call('ZADD', set, 'XX', 0, '')
    redis.call('ZREM', set, '')
  end
  redis.call('DEL', receipt)
  shed(20)

  redis.call('SET', receipt, '', 'EX', RECEIPT_SECONDS)
  if stored ~= format then redis.call('SET', prefix .. 'format', format) end
  local start = 1
  for _, write in ipairs(writes) do
    local key, size, ttl, ranking, rank = unpack(write)
    local record = prefix .. 'record:' .. key
    if size < 0 then
      redis.call('DEL', record)
    else
      local value = version .. string.sub(values, start, start + size - 1)
      start = start + size
      if ttl > 0 then redis.call('SET', record, value, 'EX', ttl) else redis.call('SET', record, value) end
    end
    if ranking ~= '' then
      local set, entry = prefix .. 'ranking:' .. ranking, #ranking .. ':' .. ranking .. key
      if size < 0 then redis.call('ZREM', set, key) else redis.call('ZADD', set, rank, key) end
      if size >= 0 and ttl > 0 then
        redis.call('ZADD', expiries, now + ttl * 1000, entry)
      else
        redis.call('ZREM', expiries, entry)
      end
    end
  end
  return {}
end

-- Both give nil while there may be more to shed.
function operations.sweep()
  return shed(SHED_STEP) < SHED_STEP
end

function operations.top(ranking, first, last)
  return operations.sweep() and redis.call('ZREVRANGE', prefix .. 'ranking:' .. ranking, first, last)
end

function operations.between(ranking, low, high, offset, limit)
  return operations.sweep()
    and redis.call('ZRANGEBYSCORE', prefix .. 'ranking:' .. ranking, low, high, 'LIMIT', offset, limit)
end

function operations.acquire(token, milliseconds)
  local lease = prefix .. 'lease'
  return redis.call('GET', lease) == token or redis.call('SET', lease, token, 'NX', 'PX', milliseconds)
end

function operations.release(token)
  return redis.call('GET', prefix .. 'lease') == token and redis.call('DEL', prefix .. 'lease')
end

return operations[ARGV[3]](unpack(ARGV, 4))
