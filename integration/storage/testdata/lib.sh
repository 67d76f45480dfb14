# freed FLAG... prunes, and lists the kinds of which something went. Other tests share the packaged copy.
freed() { "$JCTL" prune --json "$@" | jq -r 'select(.freed_bytes > 0 and .kind != "packaged") | .kind'; }
