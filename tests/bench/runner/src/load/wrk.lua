-- Configures wrk's requests, validates responses, and prints a JSON summary.
--
-- Arguments: the method, the request body file, a file of Host values to use round-robin, and
-- optionally the expected body file and the expected status. A final `counter` argument means
-- that each body must be a number greater than the one in the expected body file.

local threads = {}
mismatch_count = 0

local function read_file(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = args[1]
  local request_body = read_file(args[2])
  if request_body ~= "" then
    wrk.body = request_body
  end

  local requests, index = {}, 0
  for host in read_file(args[3]):gmatch("%S+") do
    wrk.headers["Host"] = host
    table.insert(requests, wrk.format())
  end
  -- Without `request`, wrk sends the same bytes each time and does not call Lua.
  if #requests > 1 then
    function request()
      index = index % #requests + 1
      return requests[index]
    end
  end

  -- Defining `response` makes wrk copy every response into Lua, so it is defined only when needed.
  if args[4] then
    local expected, expected_status = read_file(args[4]), tonumber(args[5])
    local initial_count = args[6] == "counter" and tonumber(expected)
    function response(status, _, body)
      local is_valid = body == expected
      if initial_count then
        is_valid = (tonumber(body) or 0) > initial_count
      end
      if status ~= expected_status or not is_valid then
        mismatch_count = mismatch_count + 1
      end
    end
  end
end

function done(summary, latency)
  local errors, mismatches = summary.errors, 0
  for _, thread in ipairs(threads) do
    mismatches = mismatches + thread:get("mismatch_count")
  end
  print(string.format(
    '{"requests":%d,"duration_us":%d,"p99_us":%d,"wrong_responses":%d,"socket_errors":%d}',
    summary.requests,
    summary.duration,
    latency:percentile(99),
    math.max(mismatches, errors.status),
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
