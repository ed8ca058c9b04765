-- Takes a token from a bucket if it has one. Returns the time that the bucket needed to refill
-- before this call. KEYS[1] is a sorted set of buckets, scored by the time at which each is full
-- again. Times are in microseconds.

local call, buckets = redis.call, KEYS[1]
local max_bucket_count, name = tonumber(ARGV[1]), ARGV[2]
local token_interval, refill_time = tonumber(ARGV[3]), tonumber(ARGV[4])

local function format_integer(number)
  return string.format('%d', number)
end

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local time_until_full = math.max((tonumber(call('ZSCORE', buckets, name)) or 0) - now, 0)
if time_until_full + token_interval > refill_time then
  return time_until_full
end

if call('ZADD', buckets, format_integer(now + time_until_full + token_interval), name) == 1 then
  -- Each new bucket removes up to two that are full or in excess, which bounds the set.
  for _ = 1, 2 do
    local earliest = call('ZRANGE', buckets, 0, 0, 'WITHSCORES')
    if tonumber(earliest[2]) <= now or call('ZCARD', buckets) > max_bucket_count then
      call('ZREM', buckets, earliest[1])
    end
  end
end
local ttl_ms = math.ceil((time_until_full + token_interval) / 1000)
if call('PTTL', buckets) < ttl_ms then
  call('PEXPIRE', buckets, format_integer(ttl_ms))
end
return time_until_full
