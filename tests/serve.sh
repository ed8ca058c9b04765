# shellcheck shell=bash
# Functions for scripts that serve an app and send it requests, with one host at a time on a free
# loopback port. Set `scratch_directory` before calling them.

host_pid=
trap '[ -z "$host_pid" ] || { kill -KILL "$host_pid" || true; cat "${scratch_directory:?}/host.log"; }' EXIT

fail() {
    echo "failed: $*" >&2
    exit 1
}

# start_host COMMAND...: starts a host, and sets `url` once it listens.
start_host() {
    local log_file=${scratch_directory:?}/host.log timeout_seconds=600
    : >"$log_file"
    "$@" --listen 127.0.0.1:0 2>>"$log_file" &
    host_pid=$!
    local deadline=$((SECONDS + timeout_seconds))
    until url=$(grep -o 'listening on http://[0-9.:]*' "$log_file" | cut -d' ' -f3) && [ "$url" ]; do
        kill -0 "$host_pid" || fail "the host exited before it listened"
        ((SECONDS < deadline)) || fail "the host did not listen within $timeout_seconds s"
        sleep 0.1
    done
}

# assert_response STATUS TEXT PATH [CURL_ARGUMENT]...: the response has STATUS, and contains TEXT.
assert_response() {
    local response
    response=$(curl --silent --show-error --noproxy '*' --max-time 60 --write-out ' %{http_code}' "${@:4}" "$url$3")
    [[ $response == *"$2"*" $1" ]] || fail "$3 returned \`$response\`; expected status $1 with \`$2\`"
}

# stop_host TEXT: sends SIGTERM, and checks that the host exits with status 0 and has logged TEXT.
stop_host() {
    kill -TERM "$host_pid"
    wait "$host_pid" || fail "the host exited with status $?; expected 0"
    grep -qF "$1" "$scratch_directory/host.log" || fail "the log does not contain \`$1\`"
    host_pid=
}
