package cgroup

import (
	"bytes"
	"encoding/binary"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
)

const mountTable = `22 1 8:1 / / rw - ext4 /dev/sda1 rw
30 22 0:26 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 22 0:28 / /mnt/my\040groups rw - cgroup none rw,memory
33 22 0:29 /.. /sys/fs/cgroup/outer rw - cgroup2 cgroup2 rw
34 22 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
`

func TestMountedAt(t *testing.T) {
	overlong := "35 22 0:30 / /" + strings.Repeat("x", 1<<17) + " rw - tmpfs none rw\n"
	mounts, err := cgroupMounts([]byte(overlong + mountTable))
	must(t, err)
	for _, c := range []struct{ controller, own, want string }{
		{"cpu", "/docker/abc", "/sys/fs/cgroup/cpu,cpuacct"},
		{"cpuacct", "/docker/abc/x", "/sys/fs/cgroup/cpu,cpuacct/x"},
		{"cpu", "/docker/abcd", ""},
		{"cpu", "/", ""},
		{"memory", "/a", "/mnt/my groups/a"},
		{"pids", "/", ""},
		{"", "/", "/sys/fs/cgroup/unified"},
		{"", "/../a", "/sys/fs/cgroup/outer/a"},
		{"", "/../../a", ""},
	} {
		if got := strings.Join(mountedAt(mounts, c.controller, c.own), " "); got != c.want {
			t.Errorf("%s:%s is at %q, want %q", c.controller, c.own, got, c.want)
		}
	}
}

// BenchmarkMountedAt finds v1's four controllers among a thousand other mounts.
func BenchmarkMountedAt(b *testing.B) {
	text := []byte(strings.Repeat("40 22 0:40 / /run/containers/x/rootfs rw,relatime shared:7 - overlay overlay rw,lowerdir=/a:/b,upperdir=/c\n", 1000) + mountTable)
	for b.Loop() {
		mounts, err := cgroupMounts(text)
		must(b, err)
		for _, controller := range controllerNames {
			mountedAt(mounts, controller, "/docker/abc")
		}
	}
}

func FuzzMountedAt(f *testing.F) {
	f.Add(mountTable, "cpu", "/docker/abc/x")
	f.Fuzz(func(t *testing.T, text, controller, own string) {
		mounts, _ := cgroupMounts([]byte(text))
		for _, dir := range mountedAt(mounts, controller, own) {
			if dir != path.Clean(dir) {
				t.Errorf("unclean %q", dir)
			}
		}
	})
}

func FuzzParseNumber(f *testing.F) {
	f.Add("oom_kill_disable 1\nunder_oom 0", int64(7))
	f.Fuzz(func(t *testing.T, noise string, want int64) {
		_, _ = parseNumber(noise, "")
		if _, err := parseNumber(noise, "oom_kill"); err == nil || slices.Contains(strings.Fields(noise), "oom_kill") {
			return
		}
		if got, err := parseNumber(noise+"\noom_kill "+decimal(want)+"\n", "oom_kill"); got != want || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	})
}

func TestUnitOf(t *testing.T) {
	const login, manager = "/user.slice/user-7.slice/session-1.scope", "/user.slice/user-7.slice/user@7.service"
	const app = manager + "/app.slice/a.scope"
	for _, c := range []struct {
		own  string
		uid  int
		want unit
	}{
		{"/", 0, unit{}},
		{"/by/hand", 7, unit{}},
		{"/system.slice/_cpu.service/sub", 0, unit{"cpu.service", "system.slice", "/system.slice/_cpu.service", true}},
		{login, 7, unit{innermost: login}},
		{app, 7, unit{"a.scope", "app.slice", app, true}},
		{app, 8, unit{innermost: app}},
		{app, 0, unit{"user@7.service", "user-7.slice", app, false}},
	} {
		if got := unitOf(c.own, c.uid); got != c.want {
			t.Errorf("%s for uid %d: got %+v, want %+v", c.own, c.uid, got, c.want)
		}
	}
}

func FuzzUnitOf(f *testing.F) {
	f.Add("/user.slice/user@7.service/app.slice/a.scope/x", 7)
	f.Fuzz(func(t *testing.T, own string, uid int) {
		u := unitOf(own, uid)
		if u.exact && !strings.HasSuffix(u.innermost, u.name) || !strings.Contains(own, u.slice) ||
			u.name != "" && uid != 0 && !strings.Contains(own, "user@"+strconv.Itoa(uid)) {
			t.Errorf("got %+v", u)
		}
	})
}

func errorReply(t testing.TB, order binary.ByteOrder) []byte {
	reply := dbus.Message{Type: dbus.TypeError, Body: []any{"no\nsuch unit"}, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldErrorName:   dbus.MakeVariant("org.example.Failed"),
		dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf("")),
	}}
	var encoded bytes.Buffer
	must(t, reply.EncodeTo(&encoded, order))
	return encoded.Bytes()
}

func TestReadsWhatGodbusWrites(t *testing.T) {
	stream := bytes.NewReader(append(errorReply(t, binary.BigEndian), errorReply(t, binary.LittleEndian)...))
	for range 2 {
		if m, err := readMessage(stream); err != nil || m.kind != methodError || m.text() != "no such unit" {
			t.Errorf("got %+v, %v", m, err)
		}
	}
}

func FuzzReadMessage(f *testing.F) {
	f.Add(errorReply(f, binary.LittleEndian))
	f.Add([]byte("l\x02\x00\x01\xff\xff\xff\xff\x01\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := readMessage(bytes.NewReader(data))
		if err == nil && (16+len(m.fields)+len(m.body) > len(data) || strings.Contains(m.text(), "\n")) {
			t.Errorf("got %+v", m)
		}
	})
}
