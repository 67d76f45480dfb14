# save NAME PROGRAM FLAG... stores as a snapshot what a shell program leaves in a new session.
save() {
	local id
	id=$($JCTL session start "${@:3}")
	$J --session "$id" sh -ec "$2" || fail "the program failed: $2"
	$JCTL snapshot save "$id" "$1" || fail "$1 was not saved"
	$JCTL session stop "$id" >/dev/null
}

# image NAME imports the folder r, with busybox added.
image() {
	mkdir -p r/bin
	cp /bin/busybox r/bin/
	for name in $(/bin/busybox --list); do
		ln -sf busybox "r/bin/$name" 2>/dev/null || true
	done
	cp --remove-destination /bin/busybox r/bin/busybox
	$JCTL image import "$1" r >/dev/null 2>&1
}

# listing is a shell program that lists every name in its working folder, with all that a snapshot keeps of it.
listing='find . -mindepth 1 \( -type d -printf "%p %m\n" -o -printf "%p %y %m %n %s %T@ %l\n" \) | sort'

# stored NAME is the folder of a snapshot.
stored() { readlink -f "$JAIL_HOME/snapshots/names/$1"; }
