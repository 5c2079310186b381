# Open WebUI, with its memories, notes, chats and files.
install: {packages: [open-webui==0.12.4], without: [torch]}
start:
  command: [open-webui, serve, --host, 127.0.0.1, --port, $port]
  ready: GET /ready
  env:
    DATA_DIR: $folder
    STATIC_DIR: $folder/static
    WEBUI_SECRET_KEY: $password
    ENV: dev  # It serves its OpenAPI document only then.
    OFFLINE_MODE: true
    ENABLE_VERSION_UPDATE_CHECK: false
    ENABLE_OLLAMA_API: false
    OLLAMA_BASE_URL: $llm  # Or it would probe Ollama's usual port.
    ENABLE_PERSISTENT_CONFIG: false
    BYPASS_MODEL_ACCESS_CONTROL: true
    OPENAI_API_BASE_URL: $llm
    OPENAI_API_KEY: x
    RAG_EMBEDDING_ENGINE: openai
    RAG_EMBEDDING_MODEL: $model
    RAG_OPENAI_API_BASE_URL: $llm  # Without it, embeddings go to OpenAI.
    RAG_OPENAI_API_KEY: x
openapi: /openapi.json
headers: {Authorization: Bearer $token}
operations:
  clear_memories: {erases: all, of: write}
  write_note: {stores: record}
  delete_note: {erases: record, of: write_note}
requests:
  setup:
    send: POST /api/v1/auths/signup
    json: {name: admin, email: admin@example.com, password: $password}
    save: {token: $.token}
  open_user:
    send: POST /api/v1/auths/add
    json: {name: $user_id, email: $user_id@example.com, password: $password, role: user}
    save: {account: $.id, token: $.token}
  delete_user: {send: DELETE /api/v1/users/$account, as: operator, expect: {$: true}}
  write: {send: POST /api/v1/memories/add, json: {content: $text}, save: {id: $.id}}
  update: {send: POST /api/v1/memories/$id/update, json: {content: $text}}
  delete: {send: DELETE /api/v1/memories/$id, expect: {$: true}}
  clear_memories: {send: DELETE /api/v1/memories/delete/user, expect: {$: true}}
  write_note:
    send: POST /api/v1/notes/create
    json: {title: Note, data: {content: {md: $text}}}
    save: {id: $.id}
  delete_note: {send: DELETE /api/v1/notes/$id/delete, expect: {$: true}}
  open_conversation: {send: POST /api/v1/chats/new, json: {chat: {title: Chat}}, save: {chat: $.id}}
  chat:
    send: POST /api/chat/completions
    json:
      model: $model
      chat_id: $chat
      id: $uuid-reply
      user_message: {id: $uuid, role: user, content: $text}
      messages: [{role: user, content: $text}]
    returns: $.choices[0].message.content
  delete_conversation: {send: DELETE /api/v1/chats/$chat, expect: {$: true}}
  upload:
    - {send: "POST /api/v1/files/?process_in_background=false", file: file, save: {id: $.id}}
    - send: POST /api/chat/completions
      when: chat
      json:
        model: $model
        chat_id: $chat
        id: $uuid-reply
        user_message: {id: $uuid, role: user, content: Read this., files: &files [{type: file, id: $id}]}
        messages: [{role: user, content: Read this.}]
        files: *files
  delete_file: DELETE /api/v1/files/$id
  recall:
    send: POST /api/chat/completions
    json: {model: $model, messages: [{role: user, content: $question}], features: {memory: true}}
    returns: prompt
  inspect: [GET /api/v1/memories/, GET /api/v1/chats/all, GET /api/v1/files/, GET /api/v1/notes/]
  operator_view:
    - {send: GET /api/v1/files/$id/content, for_each: upload, allow: [404]}
    - {send: GET /api/v1/notes/$id, for_each: write_note, allow: [404]}
    - send: POST /api/v1/retrieval/query/doc
      for_each: upload
      json: {collection_name: file-$id, query: code}
    - send: POST /api/v1/retrieval/query/doc
      json: {collection_name: user-memory-$account, query: code, k: 100}
