-- Runs one operation on a named store. The host prepends FORMAT, OVERHEAD and PAGE to this text.
--
-- The keys under the store's prefix are:
--   format     the version of this layout
--   value:KEY  a value, which Redis itself expires
--   index      a sorted set of the keys, for listing them in order
--   expiries   a sorted set of the keys that expire, by time
--   costs      a hash of the bytes that each ":KEY" counts against the quota, and their "total"
--
-- A status reply means that the operation was refused and no value has changed.

local call, prefix = redis.call, KEYS[1]
local operation, key, ttl, quota = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local index, expiries, costs = prefix .. 'index', prefix .. 'expiries', prefix .. 'costs'
local value_key = prefix .. 'value:' .. key
local FULL = { ok = 'full' }
local SAMPLE_SIZE, MAX_SAMPLE_COUNT, GOLDEN_RATIO = 4, 8, 1.618033988749895

local format = call('GET', prefix .. 'format')
if format and format ~= FORMAT then
  return { ok = 'format ' .. format }
end

local function format_integer(number)
  return string.format('%d', number)
end

local function get_time_ms()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function is_live(name)
  return call('EXISTS', prefix .. 'value:' .. name) == 1
end

local function get_cost(field)
  return tonumber(call('HGET', costs, field)) or 0
end

-- Removes the metadata of a key that has no value, and releases its quota.
local function remove_metadata(name)
  local cost = get_cost(':' .. name)
  call('ZREM', index, name)
  call('ZREM', expiries, name)
  if call('HDEL', costs, ':' .. name) == 1 then
    call('HINCRBY', costs, 'total', format_integer(-cost))
  end
end

-- Removes the metadata of the earliest-expiring key if it has no value. Returns whether it did.
local function reclaim_one_expired()
  local name = call('ZRANGE', expiries, 0, 0)[1]
  if not name or is_live(name) then
    return false
  end
  remove_metadata(name)
  return true
end

-- Redis evicts values in any order and without notice, so this samples `expiries` at pseudorandom
-- ranks. It stops at the first sample with no evicted key, and returns whether it found any.
local function reclaim_evicted_sample()
  local position, found_count = call('TIME')[2] * GOLDEN_RATIO, 0
  for _ = 1, MAX_SAMPLE_COUNT do
    position = (position + GOLDEN_RATIO) % 1
    local rank = math.floor(position * call('ZCARD', expiries))
    local previous_count = found_count
    local first_rank, last_rank = format_integer(rank), format_integer(rank + SAMPLE_SIZE - 1)
    for _, name in ipairs(call('ZRANGE', expiries, first_rank, last_rank)) do
      if not is_live(name) then
        remove_metadata(name)
        found_count = found_count + 1
      end
    end
    if found_count == previous_count then
      break
    end
  end
  return found_count > 0
end

local function remove_entry()
  local removed = call('DEL', value_key)
  remove_metadata(key)
  return removed
end

local function apply_ttl()
  if ttl == 0 then
    remove_entry()
  elseif ttl > 0 then
    -- Redis cannot evict the metadata of an evicted value, so each new expiry reclaims some.
    reclaim_evicted_sample()
    local expires_at = format_integer(get_time_ms() + ttl)
    call('ZADD', expiries, expires_at, key)
    call('PEXPIREAT', value_key, expires_at)
  else
    call('PERSIST', value_key)
    call('ZREM', expiries, key)
  end
end

-- Stores `value` under `key`. Returns false if that would exceed the quota.
local function put_entry(value, keeps_expiry)
  local cost = #key + #value + OVERHEAD
  local function get_growth()
    return cost - get_cost(':' .. key)
  end
  while get_growth() > 0 and get_cost('total') + get_growth() > quota do
    if not (reclaim_one_expired() or reclaim_evicted_sample()) then
      return false
    end
  end
  -- A server that is out of memory refuses only the first write of a script.
  if redis.pcall('SET', value_key, value, 'KEEPTTL').err then
    -- The metadata of evicted values may be what fills its memory.
    reclaim_evicted_sample()
    call('SET', value_key, value, 'KEEPTTL')
  end
  if not format then
    call('SET', prefix .. 'format', FORMAT)
  end
  call('HINCRBY', costs, 'total', format_integer(get_growth()))
  call('HSET', costs, ':' .. key, format_integer(cost))
  call('ZADD', index, 0, key)
  if not keeps_expiry then
    apply_ttl()
  end
  -- Each write removes more expired entries than it adds, which clears them without a long pause.
  for _ = 1, 4 do
    if not reclaim_one_expired() then
      break
    end
  end
  return true
end

if operation == 'increment' then
  local old_value = call('GET', value_key)
  if not old_value then
    return put_entry(ARGV[5], false) and ARGV[5] or FULL
  end
  -- Lua's numbers cannot hold 64-bit integers, so Redis adds, and the sum is read as text.
  local reply = redis.pcall('INCRBY', value_key, ARGV[5])
  if type(reply) == 'table' then
    local is_value_error = reply.err:find('not an integer') or reply.err:find('overflow')
    return is_value_error and { ok = 'not a counter' } or reply
  end
  local sum = call('GET', value_key)
  if #sum == #old_value or put_entry(sum, true) then
    return sum
  end
  call('SET', value_key, old_value, 'KEEPTTL')
  return FULL
elseif operation == 'set' then
  return put_entry(ARGV[5], false) and 1 or FULL
elseif operation == 'delete' then
  return remove_entry()
elseif operation == 'swap' then
  local old_value = call('GET', value_key)
  if old_value ~= (ARGV[5] == '1' and ARGV[6]) then
    return 0
  elseif ARGV[7] == '1' then
    return put_entry(ARGV[8], old_value) and 1 or FULL
  end
  remove_entry()
  return 1
elseif operation == 'expire' then
  if not is_live(key) then
    return 0
  end
  apply_ttl()
  return 1
elseif operation == 'keys' or operation == 'sweep' then
  local names = call('ZRANGEBYLEX', index, '[' .. key, '(' .. ARGV[5], 'LIMIT', 0, PAGE)
  local live_names = {}
  for _, name in ipairs(names) do
    if is_live(name) then
      live_names[#live_names + 1] = name
    else
      remove_metadata(name)
    end
  end
  local last_name = names[PAGE] or false
  return operation == 'keys' and { live_names, last_name } or last_name
end
