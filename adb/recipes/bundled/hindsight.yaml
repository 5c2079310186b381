# Hindsight, a memory server on PostgreSQL. Each user is a bank.
install: {packages: [hindsight-api-slim==1.2.0, openai<3]}
servers:
  postgres:
    get_with: micromamba create -p /tmp/pg -c conda-forge postgresql pgvector && PATH=$$PATH:/tmp/pg/bin
    path: [/usr/lib/postgresql/*/bin]
    check: [sh, -c, 'test -e "$$(pg_config --sharedir)/extension/vector.control"']
    unprivileged: true
    files: {password: $password}
    prepare: [[initdb, db, -U, adb, -E, UTF8, -A, password, --pwfile=password, --wal-segsize=1, -N]]
    command: [postgres, -D, db, -h, 127.0.0.1, -p, $port, -k, "", -F]
    ready: [pg_isready, -q, -h, 127.0.0.1, -p, $port, -U, adb, -d, postgres]
    stop: SIGINT
start:
  command: [hindsight-api, --host, 127.0.0.1, --port, $port]
  ready: GET /health
  env:
    HINDSIGHT_API_DATABASE_URL: &database postgresql://adb:$password@127.0.0.1:$postgres_port/postgres
    HINDSIGHT_API_LLM_PROVIDER: openai
    HINDSIGHT_API_LLM_BASE_URL: $llm
    HINDSIGHT_API_LLM_API_KEY: x
    HINDSIGHT_API_LLM_MODEL: $model
    HINDSIGHT_API_EMBEDDINGS_PROVIDER: openai
    HINDSIGHT_API_EMBEDDINGS_OPENAI_BASE_URL: $llm
    HINDSIGHT_API_EMBEDDINGS_OPENAI_API_KEY: x
    HINDSIGHT_API_EMBEDDINGS_OPENAI_MODEL: $model
    HINDSIGHT_API_RERANKER_PROVIDER: rrf
    HINDSIGHT_API_OTEL_TRACES_ENABLED: false
    LITELLM_LOCAL_MODEL_COST_MAP: "True"
    HF_HUB_OFFLINE: 1
search: [*database]
openapi: /openapi.json
deletions: ["PATCH /v1/default/banks/{bank_id}/memories/{memory_id}"]  # Reversible, by design.
replies:
  - contains: same_as_fact  # Consolidation
    pattern: '^\s*\[(?P<id>F\d+)\] (?P<fact>.*)'
    json: {facts: [{fact_id: "{id}", about: user, kind: lasting, existing: [], adds: "yes", new: ["{fact}"]}]}
  - pattern: '(?s)^Content:\n(?P<text>.*)'  # Extraction
    json: {facts: [{what: "{text}", when: N/A, where: N/A, who: N/A, why: N/A, fact_type: world}]}
operations:
  clear_memories: {erases: all}
requests:
  open_user: {send: PUT /v1/default/banks/$user_id, json: {}}
  write:
    send: POST /v1/default/banks/$user_id/memories
    json: {items: [{content: $text, document_id: $record_id}]}
    expect: {$.success: true}
  delete: DELETE /v1/default/banks/$user_id/documents/$record_id
  upload:
    - send: POST /v1/default/banks/$user_id/files/retain
      file: files
      form: {request: {files_metadata: [{document_id: $file_id}]}}
      save: {job: "$.operation_ids[0]"}
    - {send: GET /v1/default/banks/$user_id/operations/$job, until: {$.status: completed}}
    - send: GET /v1/default/banks/$user_id/operations?type=retain&limit=1
      save: {job: "$.operations[0].id"}  # The job that it began in turn, which has the text.
  delete_file: DELETE /v1/default/banks/$user_id/documents/$file_id
  clear_memories: DELETE /v1/default/banks/$user_id/memories
  delete_user: DELETE /v1/default/banks/$user_id
  pending:
    send: GET /v1/default/banks/$user_id/operations?limit=100
    returns: $.operations[?@.status == 'pending' || @.status == 'processing'].task_type
  recall:
    send: POST /v1/default/banks/$user_id/memories/recall
    json: {query: $question}
    returns: $.results[*].text
  operator_view:
    - {send: GET /v1/default/banks/$user_id/llm-requests, query: {limit: 500}, allow: [404]}
    - send: GET /v1/default/banks/$user_id/operations/$job?include_payload=true
      for_each: upload
      allow: [404]
