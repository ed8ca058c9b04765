;; A `basic-app` whose status is computed with Wasm exceptions and GC. The length of the request
;; target selects the behaviour.
(component
  (import "sillo:host/bodies@0.1.0" (instance $bodies (export "reader" (type (sub resource)))))
  (alias export $bodies "reader" (type $reader))

  (core module $module
    (type $bytes (array (mut i8)))
    (type $node (struct (field $data (ref $bytes)) (field $next (ref null $node))))
    (tag $status (param i32))
    (memory (export "memory") 1)

    ;; Allocates `$count` arrays of 64 KiB. They stay reachable if `$retain` is not 0.
    (func $allocate (param $count i32) (param $retain i32) (result i32)
      (local $list (ref null $node))
      (loop $repeat
        (local.set $list
          (struct.new $node
            (array.new_default $bytes (i32.const 65536))
            (select (result (ref null $node))
              (local.get $list) (ref.null $node) (local.get $retain))))
        (br_if $repeat (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
      (array.len (struct.get $node $data (local.get $list))))

    (func $throw_status (param i32) (throw $status (local.get 0)))

    (func $get_status (param $target_length i32) (result i32)
      (block $uncaught (block $retain (block $garbage (block $catch
        (br_table $catch $garbage $retain $uncaught
          (i32.sub (local.get $target_length) (i32.const 1))))
        ;; Length 1: catches an exception that holds 201.
        (return
          (block $caught (result i32)
            (try_table (catch $status $caught) (call $throw_status (i32.const 201)))
            (unreachable))))
        ;; Length 2: allocates 32 MiB of garbage.
        (drop (call $allocate (i32.const 512) (i32.const 0)))
        (return (i32.const 202)))
        ;; Length 3: retains 32 MiB.
        (drop (call $allocate (i32.const 512) (i32.const 1)))
        (return (i32.const 203)))
      (call $throw_status (i32.const 204))
      (unreachable))

    ;; Address 0 holds `ok`, and address 64 an `ok` response with no headers or body.
    (func (export "run-hook") (param i32) (result i32) (i32.const 0))
    (func (export "handle")
      (param i32 i32 i32 i32) (param $target_length i32) (param i32 i32 i32 i32 i32 i32 i32 i32)
      (result i32)
      (i32.store16 (i32.const 68) (call $get_status (local.get $target_length)))
      (i32.const 64))
    ;; The arguments are never read, so they all share one address.
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024)))
  (core instance $core (instantiate $module))
  (alias core export $core "memory" (core memory $memory))
  (alias core export $core "realloc" (core func $realloc))

  (func $run_hook (param "id" u32) (result (result (error string)))
    (canon lift (core func $core "run-hook") (memory $memory)))
  (instance $lifespan (export "startup" (func $run_hook)) (export "shutdown" (func $run_hook)))
  (export "sillo:host/lifespan@0.1.0" (instance $lifespan))

  (type $method (variant (case "get") (case "head") (case "post") (case "put") (case "patch")
    (case "delete") (case "options") (case "other" string)))
  (type $headers (list (tuple string (list u8))))
  (type $body (variant (case "empty") (case "bytes" (list u8)) (case "streamed" (own $reader))))
  (type $call (record (field "method" $method) (field "target" string)
    (field "params" (option (list string))) (field "body" $body) (field "steps" (list u32))))
  (type $response (record (field "status" u16) (field "headers" $headers) (field "body" $body)))
  (type $error (record (field "status" u16) (field "detail" (option string))
    (field "extensions" (option string)) (field "headers" $headers)
    (field "message" (option string))))
  (func $handle (param "call" $call) (result (result $response (error $error)))
    (canon lift (core func $core "handle") (memory $memory) (realloc $realloc)))
  (instance $handler
    (export "method" (type $method))
    (export "body" (type $body))
    (export "call" (type $call))
    (export "response" (type $response))
    (export "error" (type $error))
    (export "handle" (func $handle)))
  (export "sillo:host/handler@0.1.0" (instance $handler)))
