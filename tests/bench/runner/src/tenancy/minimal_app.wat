;; A `routed-app` with no hook, which responds to every request with its component id. It is small,
;; so that thousands of different copies compile in about a minute.
(component
  (import "sillo:host/bodies@0.1.0" (instance $bodies (export "reader" (type (sub resource)))))
  (alias export $bodies "reader" (type $reader))

  (core module $module
    (memory (export "memory") 1)
    ;; Address 0 holds `ok`, and address 16 the string at address 32, which is the manifest.
    (data (i32.const 16) "\20\00\00\00" "\02\00\00\00")
    (data (i32.const 32) "{}")
    ;; `ok`, status 200, no headers, and the 16 bytes at address 128 as the body.
    (data (i32.const 64) "\00\00\00\00" "\c8\00\00\00" "\00\00\00\00" "\00\00\00\00"
      "\01\00\00\00" "\80\00\00\00" "\10\00\00\00")
    ;; The runner replaces these bytes in each copy of the component.
    (data (i32.const 128) "component-??????")

    (func (export "run-hook") (param i32) (result i32) (i32.const 0))
    (func (export "describe") (result i32) (i32.const 16))
    (func (export "fingerprint") (result i64) (i64.const 0))
    (func (export "handle") (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)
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

  (func $describe (result string) (canon lift (core func $core "describe") (memory $memory)))
  (func $fingerprint (result u64) (canon lift (core func $core "fingerprint")))
  (instance $manifest
    (export "describe" (func $describe))
    (export "fingerprint" (func $fingerprint)))
  (export "sillo:host/manifest@0.1.0" (instance $manifest))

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
