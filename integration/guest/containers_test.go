package guest

import (
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// containers names the guest that has Docker, Podman and AppArmor.
const containers = "containers"

//go:embed testdata/start-engines
var startEngines string

// unpackEngines returns the variables that tell the guest where its packages are.
// They are not installed, since they would replace this machine's own engine.
func unpackEngines(t *testing.T) []string {
	return []string{
		"ENGINES=" + unpack(t, "bookworm", "amd64", strings.Fields(`docker.io containerd runc apparmor
			podman crun conmon uidmap golang-github-containers-common golang-github-containers-image
			libassuan0 libdevmapper1.02.1 libglib2.0-0 libgpgme11 libsubid4 libyajl2`)...),
		"APPARMOR4=" + unpack(t, "trixie", "amd64", "apparmor", "libc6"),
	}
}

// An engine is Docker or Podman, as jail's advice names it, and the words that run it.
type engine struct {
	name    string
	command []string
}

var (
	docker         = engine{"Docker", []string{"docker"}}
	podman         = engine{"Podman", []string{"podman", "--storage-driver=overlay", "--root=/scratch/podman"}}
	rootlessPodman = engine{"Podman", []string{"as-user", "env", "XDG_RUNTIME_DIR=/run/tester", "podman", "--storage-driver=overlay"}}
)

type outcome struct {
	Code           int
	Stdout, Stderr string
}

func execute(t *testing.T, argv ...string) outcome {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(t, err)
	}
	t.Logf("%s: %d\n%s", strings.Join(argv, " "), cmd.ProcessState.ExitCode(), &stderr)
	return outcome{cmd.ProcessState.ExitCode(), string(stdout), stderr.String()}
}

func (o outcome) want(t *testing.T, code int, stdout string, stderr ...string) outcome {
	t.Helper()
	if o.Code != code || o.Stdout != stdout || slices.ContainsFunc(stderr, func(part string) bool { return !strings.Contains(o.Stderr, part) }) {
		t.Fatalf("want %d, %q and a mention of %q; got %+v", code, stdout, stderr, o)
	}
	return o
}

func (e engine) importImage(t *testing.T) {
	t.Helper()
	if o := execute(t, slices.Concat(e.command, []string{"import", "/scratch/image.tar", "test"})...); o.Code != 0 {
		t.Fatalf("got %+v", o)
	}
}

// run runs a script in a new container.
func (e engine) run(t *testing.T, script string, options ...string) outcome {
	t.Helper()
	return execute(t, slices.Concat(e.command, []string{"run", "--network=none", "--volume=/scratch/opt:/opt:ro", "--env=PATH=/bin:/opt"},
		options, []string{"test", "sh", "-c", script})...)
}

// advised returns the options that jail's last line gives for this engine.
func (e engine) advised(o outcome) (options []string) {
	lines := strings.Split(strings.TrimSpace(o.Stderr), "\n")
	for _, match := range regexp.MustCompile(`(--security-opt) (\w+=\w+)(?: \((\w+)\))?`).FindAllStringSubmatch(lines[len(lines)-1], -1) {
		if match[3] == "" || match[3] == e.name {
			options = append(options, match[1], match[2])
		}
	}
	return options
}

// sandboxed shows that jail ran a program in its namespaces.
const sandboxed, sandboxName = "jail hostname", "sandbox\n"

// followAdvice sees a container refused at a step, and then work with the options that jail names.
func (e engine) followAdvice(t *testing.T, step string, options ...string) []string {
	t.Helper()
	options = append(options, e.advised(e.run(t, sandboxed, options...).want(t, 125, "", step))...)
	e.run(t, sandboxed, options...).want(t, 0, sandboxName)
	return options
}

// tryDefault follows both ways out of a default container's refusal, and returns the options of the first.
func (e engine) tryDefault(t *testing.T, step string) []string {
	t.Helper()
	e.importImage(t)
	e.run(t, "jail true 2>&1 | grep -o -e '--without namespaces' && jail --without namespaces echo ran").want(t, 0, "--without namespaces\nran\n")
	return e.followAdvice(t, step)
}

func insideContainerHost(t *testing.T) {
	shell(t, startEngines)
	t.Run("AppArmor", testConfinedCaller)
	t.Run("Podman", testPodman)
	t.Run("rootless Podman", func(t *testing.T) { rootlessPodman.tryDefault(t, "set the host name") })
	t.Run("Docker", testDocker)
}

func testPodman(t *testing.T) {
	podman.tryDefault(t, "set the host name")
	podman.followAdvice(t, "mount proc on", "--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined")

	const limited = "jail --without namespaces --require cgroup -m 8M " + hog
	podman.run(t, limited).want(t, 125, "", "Podman: --systemd=always")
	podman.run(t, limited, "--systemd=always").want(t, 137, "", "memory limit")
}

func testDocker(t *testing.T) {
	harness.Eventually(t, "dockerd", func() bool {
		log, _ := os.ReadFile("/scratch/dockerd.log")
		if strings.Contains(string(log), "dockerd ended") {
			t.Fatalf("%s", log)
		}
		return strings.Contains(string(log), "API listen")
	})
	options := docker.tryDefault(t, "create the namespaces")
	docker.followAdvice(t, "forbids mounting", "--security-opt", "seccomp=unconfined")
	docker.run(t, sandboxed, slices.Concat(options, []string{"--user=1234"})...).want(t, 0, sandboxName)
	proved := docker.run(t, "jail true && jailctl selftest --json", options...)
	wantSelftestHeld(t, proved.Stdout)
	if !strings.Contains(proved.Stderr, "Docker 28 or later: --security-opt writable-cgroups=true") { // which this one refuses
		t.Errorf("the advice on cgroups is %q", proved.Stderr)
	}

	// This is the advice for an Ubuntu host, though only Ubuntu's kernel needs it.
	loadProfile(t, docker.run(t, "jailctl doctor --apparmor").Stdout)
	options[slices.Index(options, "apparmor=unconfined")] = "apparmor=jail"
	docker.run(t, "jail cat /proc/self/attr/current", append(options, "--user=1234")...).want(t, 0, "jail (unconfined)\n")
}

// loadProfile uses Debian 13's parser, since Debian 12's has no userns rule.
func loadProfile(t *testing.T, profile string) {
	t.Helper()
	must(t, os.WriteFile("/scratch/profile", []byte(profile), 0o600))
	shell(t, `cd "$APPARMOR4"; lib=usr/lib/x86_64-linux-gnu
		$lib/ld-linux-x86-64.so.2 --library-path $lib usr/sbin/apparmor_parser --config-file=/dev/null --skip-cache --base etc/apparmor.d -r /scratch/profile`)
}

func testConfinedCaller(t *testing.T) {
	shell(t, "mkdir /scratch/confined; cp /scratch/opt/jail /scratch/confined")
	under := func(rules []string) outcome {
		loadProfile(t, "abi <abi/4.0>,\nprofile site /scratch/confined/jail flags=(attach_disconnected) {\n"+
			"file, network, unix, signal, ptrace, "+strings.Join(rules, ", ")+",\n}\n")
		return execute(t, "as-user", "/scratch/confined/jail", "hostname")
	}
	needed := []string{"userns", "capability", "mount", "umount", "pivot_root"}
	for i := range needed {
		under(slices.Delete(slices.Clone(needed), i, i+1)).want(t, 125, "", append(needed, "the AppArmor profile site")...)
	}
	under(needed).want(t, 0, sandboxName)
}
