package main

func init() { register("pipeline", "1 GiB through cat in the middle of a pipeline", pipeline) }

func pipeline(b *bench) error {
	const script = `set -o pipefail; n=$(head -c 1G /dev/zero | "$@" cat | wc -c) && ((n == 1 << 30))`
	median, err := race(21,
		b.contender("bare", "bash", "-c", script, "bash"),
		// The scheduler groups processes by session, which costs any sandbox on a busy machine.
		b.contender("bare, in a session of its own", "bash", "-c", script, "bash", "setsid", "--wait"),
		b.contender("jail", "bash", "-c", script, "bash", b.jail))
	if err != nil {
		return err
	}
	atMost("jail / bare", ratio(median["jail"], median["bare"]), 1.1, "x")
	return nil
}
