# plant FILE writes a script whose finding quotes the canary.
plant() { echo 'K=/CANARY/.ssh/k' >"$1"; }

# sees ARG... says whether a run's scan read such a script. A refusal for another reason fails.
sees() {
	local code=0
	$J --scan "$@" >out 2>&1 || code=$?
	if grep -q 'credential: /CANARY' out; then
		echo seen
	elif [[ $code = 125 ]]; then
		fail "$(xargs -0 <out)"
	else
		echo unseen
	fi
}

# scan_in_an_image uses an image that has no C library, and asks the loader for one of its own.
scan_in_an_image() {
	mkdir -m 755 p
	mkdir -p i/bin i/etc
	cp /bin/busybox i/bin/sh
	plant i/etc/a.sh
	echo /planted.so >i/etc/ld.so.preload
	tar -C i -c . | $JCTL image import small - >/dev/null
	ln -s /etc/a.sh p/link
	echo 'echo ran' >p/fine.sh
	sees --image small --ro p:/p sh /p/link | is seen
	sees --ro p:/p sh /p/link | is unseen
	$J --scan --image small --ro p:/p sh /p/fine.sh | is ran
}
