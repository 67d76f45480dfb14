package kernel

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/nsjail/kernels"
)

func writeFiles(t *testing.T, files map[string][]byte) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		check(t, os.WriteFile(dir+"/"+name, content, 0o644))
	}
	return dir
}

func assemblePackage(content []byte) (*kernels.Kernel, map[string][]byte, error) {
	p, err := readPackage(bytes.NewReader(content))
	if err != nil {
		return nil, nil, err
	}
	k := new(kernels.Kernel)
	files, err := p.assemble(k)
	return k, files, err
}

func TestEveryLayoutGivesTheSameKernel(t *testing.T) {
	moved := func(oldnew ...string) map[string][]byte {
		files := map[string][]byte{}
		for name, content := range tree(t) {
			files[strings.NewReplacer(oldnew...).Replace(name)] = content
		}
		return files
	}
	beside := "usr/lib/modules/" + release
	sources := map[string]string{}
	for name, files := range map[string]map[string][]byte{
		"lib":            tree(t),
		"usr/lib":        moved("lib/", "usr/lib/"),
		"all in usr/lib": moved("lib/", "usr/lib/", imageName, beside+"/vmlinuz", configName, beside+"/config"),
	} {
		sources["a folder with "+name] = writeFiles(t, files)
		sources["a package with "+name] = writeFiles(t, map[string][]byte{"k.deb": deb(t, amd64, pack(t, "zstd", tarOf(t, files)))}) + "/k.deb"
	}
	for _, method := range []string{"zstd", "lz4"} {
		files := tree(t)
		files[imageName], files["boot/vmlinuz-1.0"] = bzImage(t, method, release), nil
		sources["one of two images, in "+method] = writeFiles(t, files) + "/" + imageName
	}
	for name, source := range sources {
		p, err := readSource(source)
		check(t, err)
		var k kernels.Kernel
		files, err := p.assemble(&k)
		const want = "virtio virtio_ring virtio_mmio virtio_console fuse vsock vmw_vsock_virtio_transport"
		if err != nil || k.Release != release || strings.Join(k.Modules, " ") != want || len(files) != 1+len(k.Modules) {
			t.Errorf("%s: got %s with %v in %d files, %v", name, k.Release, k.Modules, len(files), err)
		} else if !bytes.Equal(files["vmlinux"], vmlinux) || !bytes.Equal(files["modules/virtio_mmio.ko"], module("virtio,virtio_ring")) {
			t.Errorf("%s: the files are not the unpacked ones", name)
		} else if got := k.ModulesFor("virtio_console", "built_in"); !slices.Equal(got, []string{"virtio", "virtio_ring", "virtio_console"}) {
			t.Errorf("%s: the console needs %v", name, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	with := func(name string, content []byte) []byte {
		files := tree(t)
		files[name] = content
		maps.DeleteFunc(files, func(_ string, content []byte) bool { return content == nil })
		return deb(t, amd64, tarOf(t, files))
	}
	claiming := func(name string, size int64) []byte {
		var header bytes.Buffer
		check(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: name, Size: size}))
		return deb(t, amd64, header.Bytes())
	}
	const fuse = drivers + "fs/fuse/fuse.ko"
	sound, image, config := with("", nil), bzImage(t, "zstd", release), tree(t)[configName]
	swollen := slices.Clone(image)
	binary.LittleEndian.PutUint32(swollen[len(swollen)-len("a signature")-4:], 1<<31)
	badSum := pack(t, "gzip", tarOf(t, tree(t)))
	badSum[len(badSum)-5]++
	for _, test := range []struct {
		content []byte
		want    string
	}{
		{nil, "not a Debian package"},
		{[]byte("<html>404</html>"), "not a Debian package"},
		{sound[:len(sound)-1024-500], "damaged or cut short"},
		{sound[:8], "damaged or cut short"},
		{bytes.Replace(sound, []byte("100644"), []byte("0     "), 1), "malformed header"},
		{deb(t, amd64, badSum), "invalid checksum"},
		{deb(t, amd64+"Depends: linux-image-6.1.0-9-cloud-amd64 (= 6.1.9-1)\n", tarOf(t, nil)), "run: apt-get download linux-image-6.1.0-9-cloud-amd64 &&"},
		{deb(t, "Package: hello\nArchitecture: amd64\n", tarOf(t, nil)), "holds no kernel"},
		{deb(t, "Architecture: arm64\x1b\n", nil), `architecture "arm64\x1b"`},
		{deb(t, "Package: linux-image-1-dbg\nArchitecture: amd64\n", nil), "debugging symbols"},
		{claiming("usr/share/large", 3<<30), "the unpacked package is over the limit of 2048 MiB"},
		{claiming(imageName, 1<<30), "over the limit of 128 MiB"},
		{with(imageName, nil), "holds no kernel"},
		{with(imageName, vmlinux), "not a kernel for amd64"},
		{with(imageName, image[:1040]), "is cut short"},
		{with(imageName, swollen), "the unpacked kernel is over the limit"},
		{with(imageName, bytes.Replace(image, []byte("\x28\xb5\x2f\xfd"), []byte("BZh9"), 1)), "must be compressed with"},
		{with(imageName, bzImage(t, "gzip", "6/../../x")), "names no release"},
		{with(configName, nil), "lacks " + configName},
		{with(configName, bytes.Replace(config, []byte("CONFIG_FUSE_FS=m"), []byte("# CONFIG_FUSE_FS is not set"), 1)), "needs CONFIG_FUSE_FS=y, which"},
		{with(configName, bytes.Replace(config, []byte("CONFIG_UNIX=y"), []byte("CONFIG_UNIX=m"), 1)), "needs CONFIG_UNIX=y, which"},
		{with(fuse, nil), `lacks the module "fuse"`},
		{with(fuse, module("../../x")), `lacks the module "../../x"`},
		{with(fuse, module("fuse")), "depends on itself"},
		{with(fuse, []byte("text")), "not the ELF"},
		{with(fuse, elfWith(elf.ET_REL, "vermagic=5.0 SMP")), `built for "5.0"`},
		{with(fuse, pack(t, "zstd", make([]byte, maxModule+1))), "over the limit of 8 MiB"},
	} {
		if _, _, err := assemblePackage(test.content); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestSectionNamesAreNotUnpacked(t *testing.T) {
	const size = 16 << 20
	le := binary.LittleEndian
	file := module("")
	packed, _ := binary.Append(nil, le, elf.Chdr64{Type: uint32(elf.COMPRESS_ZSTD), Size: size})
	packed = append(packed, pack(t, "zstd", make([]byte, size))...)
	_, err := binary.Encode(file[2*64:], le, elf.Section64{Type: uint32(elf.SHT_STRTAB), Flags: uint64(elf.SHF_COMPRESSED), Off: uint64(len(file)), Size: uint64(len(packed))})
	check(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, err = unpackModule(append(file, packed...), release)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > maxModule {
		t.Errorf("got %v, and it took %d bytes", err, used)
	}
}

func TestSparseFilesCountInFull(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a", "b"} {
		check(t, errors.Join(os.WriteFile(dir+"/"+name, nil, 0o644), os.Truncate(dir+"/"+name, 600<<10)))
	}
	archive, err := exec.Command("tar", "-cS", "--format=pax", "-C", dir, "a", "b").Output()
	if err != nil {
		t.Skip("needs GNU tar:", err)
	}
	if err := eachFile(bytes.NewReader(archive), 1<<20, func(*tar.Header, io.Reader) error { return nil }); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	piped := writeFiles(t, map[string][]byte{configName: nil})
	check(t, syscall.Mkfifo(piped+"/"+imageName, 0o600))
	for source, want := range map[string]string{
		t.TempDir():             "holds no kernel",
		t.TempDir() + "/absent": "no such file",
		piped:                   "holds no kernel",
		writeFiles(t, map[string][]byte{"boot/vmlinuz-1": nil, "boot/vmlinuz-2": nil}): `holds the kernels ["1" "2"]`,
	} {
		if _, err := Import(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Whatever is accepted has names that stay in the store, and an order in which its modules load.
func FuzzPackage(f *testing.F) {
	f.Add(deb(f, amd64, tarOf(f, tree(f))))
	f.Add(deb(f, amd64+"Depends: linux-image-6\n", pack(f, "gzip", tarOf(f, nil))))
	f.Fuzz(func(t *testing.T, content []byte) {
		k, files, err := assemblePackage(content)
		if err != nil {
			return
		}
		for i, name := range k.Modules {
			late := slices.ContainsFunc(k.Depends[name], func(used string) bool { return !slices.Contains(k.Modules[:i], used) })
			if late || strings.Contains(name, "/") || files[kernels.ModuleFile(name)] == nil {
				t.Errorf("%q in %q, with %q", name, k.Modules, k.Depends)
			}
		}
	})
}

func FuzzBzImage(f *testing.F) {
	for _, method := range []string{"gzip", "zstd", "lz4", "none"} {
		f.Add(bzImage(f, method, release))
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		release, payload, err := splitBzImage(image)
		if err != nil {
			return
		} else if release == "" || strings.ContainsAny(release, "/ \n\x1b") {
			t.Errorf("the release is %q", release)
		}
		if kernel, err := unpackELF(payload); err == nil && !bytes.HasPrefix(kernel, []byte(elf.ELFMAG)) {
			t.Errorf("the kernel is %.20q", kernel)
		}
	})
}

func FuzzModule(f *testing.F) {
	f.Add(module("a,b-c"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if _, depends, _ := unpackModule(packed, release); slices.Contains(depends, "") {
			t.Errorf("it depends on %q", depends)
		}
	})
}
