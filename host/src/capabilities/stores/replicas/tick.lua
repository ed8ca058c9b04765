-- Claims, renews or releases the lease on one tick of a scheduled job. Times are in milliseconds.
--
--   KEY          the last claimed tick, for `retention` after the claim
--   KEY:running  the tick that is running, until its lease expires
--   KEY:claim    a hash of `tick`, `claimed_at`, `lease_id` and `lease_expires_at`
--
-- Format 1 requires the first two keys. Redis may evict them because they expire, so the hash,
-- which never expires, records the same state.

local call, last_key = redis.call, KEYS[1]
local running_key, claim_key = last_key .. ':running', last_key .. ':claim'
local operation, tick, lease_id = ARGV[1], ARGV[2], ARGV[3]
local lease_duration, retention = ARGV[4], ARGV[5]

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local is_holder = call('HGET', claim_key, 'lease_id') == lease_id

local function get_number(field)
  return tonumber(call('HGET', claim_key, field)) or 0
end

if operation == 'release' then
  if is_holder then
    call('HDEL', claim_key, 'lease_id', 'lease_expires_at')
    if call('GET', running_key) == tick then
      call('DEL', running_key)
    end
  end
  return 'released'
end

if not is_holder then
  local requested_tick, last_tick = tonumber(tick), get_number('tick')
  local is_recent = now - get_number('claimed_at') < tonumber(retention)
  if
    requested_tick == last_tick
    or (requested_tick < last_tick and is_recent)
    or requested_tick <= (tonumber(call('GET', last_key)) or 0)
  then
    return 'taken'
  end
  call('HSET', claim_key, 'tick', tick, 'claimed_at', string.format('%d', now))
  call('SET', last_key, tick, 'PX', retention)
  if get_number('lease_expires_at') > now or call('EXISTS', running_key) == 1 then
    return 'running'
  end
end

local expires_at = string.format('%d', now + lease_duration)
call('HSET', claim_key, 'lease_id', lease_id, 'lease_expires_at', expires_at)
call('SET', running_key, tick, 'PX', lease_duration)
return 'won'
