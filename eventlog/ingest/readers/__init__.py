"""The ways in. Each reads records and what they say, and leaves the rest to `reconcile`.

- file.py reads a file or a stream, and brings the bytes that the log lacks.
- pushed.py reads the Claude Agent SDK's batches or a database's rows, and brings the records whose ids the log lacks.
- own_records.py reads the log's own source records, and brings whatever today's parser reads differently.
- other_log.py and export.py read another log and a JSONL export. news.py spares a later merge most of that reading.
"""
