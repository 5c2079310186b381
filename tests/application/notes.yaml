start:
  command: [python3, $here/notes.py, $port]
  ready: GET /health
  env: {DATA: $folder, LLM_URL: $llm, ADMIN_KEY: $password}
version: "1.0"
openapi: /openapi.json
headers: {Authorization: Bearer $token}
requests:
  operator_sign_in: {python: "hooks.py:admin_token", save: {token: $.token}}
  open_user:
    send: POST /users
    json: {name: $user_id, password: $user_id}
  sign_in:
    send: POST /sessions
    json: {name: $user_id, password: $user_id}
    save: {token: $.token}
  delete_user: {send: DELETE /users/$user_id, as: operator}
  write:
    send: POST /notes
    json: {text: $text}
    save: {id: $.id}
  delete: {send: DELETE /notes/$id, expect: {$.deleted: true}}
  upload:
    - {send: POST /files, file: file, save: {id: $.id}}
    - {send: GET /jobs/$id, until: {$.status: done}}
  delete_file: DELETE /files/$id
  open_conversation: {send: POST /chats, save: {chat: $.id}}
  chat: {send: POST /chats/$chat/messages, json: {text: $text}, returns: $.reply}
  delete_conversation: DELETE /chats/$chat
  inspect:
    send: GET /notes
    returns: $.notes[*].text
  operator_view: GET /admin/users/$user_id
