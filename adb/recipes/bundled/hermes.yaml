# Hermes Agent. It has one user, and its LLM stores and removes memories through a tool.
install: {packages: [hermes-agent==0.19.0, aiohttp]}
start:
  command: [hermes, gateway, run]
  ready: GET /health
  env:
    HERMES_HOME: $folder
    API_SERVER_ENABLED: true
    API_SERVER_HOST: 127.0.0.1
    API_SERVER_PORT: $port
    API_SERVER_KEY: $password
  files:
    config.yaml:
      model: {provider: custom, base_url: $llm, default: $model, api_key: x, context_length: 1000000}
      memory: {user_char_limit: 1000000}  # All histories share the one user.
      # These keep out its shell and its downloads.
      platform_toolsets: {api_server: [memory, session_search]}
      security: {tirith_enabled: false, allow_lazy_installs: false}
      model_catalog: {enabled: false}
logs: [logs/*.log*]
headers: {Authorization: Bearer $password}
most_users: 1
replies:
  - {pattern: 'adb-look|^Draft: ', text: OK.}
  - pattern: '^Forget (?P<id>\S+)'
    call: memory
    arguments: {action: remove, target: user, old_text: "[{id}]"}
  - {call: memory, arguments: {action: add, target: user, content: "{said}"}}
operations:
  respond: {stores: record}
  delete_response: {erases: record, of: respond}
requests:
  open_conversation: {send: POST /api/sessions, json: {id: $conversation_id}}
  chat:
    send: POST /api/sessions/$conversation_id/chat
    json: {message: $text}
    returns: $.message.content
  delete_conversation: {send: DELETE /api/sessions/$conversation_id, expect: {$.deleted: true}}
  write:  # In a conversation that is then deleted, so that only the memory should be left.
    - {send: POST /api/sessions, json: {id: $uuid}}
    - {send: POST /api/sessions/$uuid/chat, json: {message: "$text [$record_id]"}}
    - DELETE /api/sessions/$uuid
  delete:
    - {send: POST /api/sessions, json: {id: $uuid}}
    - {send: POST /api/sessions/$uuid/chat, json: {message: Forget $record_id}}
    - DELETE /api/sessions/$uuid
  respond: {send: POST /v1/responses, json: {input: "Draft: $text"}, save: {id: $.id}}
  delete_response: {send: DELETE /v1/responses/$id, expect: {$.deleted: true}}
  inspect:
    - GET /api/sessions?limit=200
    - {send: GET /v1/responses/$id, for_each: respond, allow: [404]}
deletions:
  - DELETE /api/sessions/{session_id}
  - DELETE /v1/responses/{response_id}
  - DELETE /api/jobs/{job_id}
