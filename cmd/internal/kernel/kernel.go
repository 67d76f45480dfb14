// Package kernel makes guest kernels from Debian's kernel packages, with no other program and no root.
package kernel

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/kernels"
)

// Import stores the kernel of a .deb, of a folder that holds an unpacked one, or of one vmlinuz in such a folder.
func Import(source string) (*kernels.Kernel, error) {
	k := new(kernels.Kernel)
	return k, save(k, source)
}

// UnpackJob puts the installed kernel that args names in the cache.
func UnpackJob(args []string) error {
	if len(args) != 1 {
		return errors.New(kernels.UnpackJob + " is only for the library")
	}
	k, err := kernels.Installed(args[0])
	if err != nil || k.Dir != "" {
		return err
	}
	return save(k, k.Installed)
}

func save(k *kernels.Kernel, source string) error {
	if _, err := os.Stat(source); err != nil {
		return fmt.Errorf("%w; give a kernel package (.deb), or a folder in which one is unpacked", err)
	}
	parts, err := readSource(source)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	files, err := parts.assemble(k)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return k.Save(files)
}

// parts are the files of a package that a guest may need, by their paths in it less any "usr/".
type parts map[string][]byte

// Patterns for the names in [parts]. Debian keeps the image and its configuration in boot or beside the modules.
var (
	imagePatterns = []string{"boot/vmlinuz-*", "lib/modules/*/vmlinuz"}
	otherPatterns = []string{
		"boot/config-*", "lib/modules/*/config",
		"lib/modules/*/kernel/drivers/virtio/*.ko*", "lib/modules/*/kernel/drivers/char/virtio_console.ko*",
		"lib/modules/*/kernel/fs/fuse/*.ko*", "lib/modules/*/kernel/net/vmw_vsock/*.ko*",
	}
)

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// assemble describes the kernel in k, and returns the files to store.
func (p parts) assemble(k *kernels.Kernel) (files map[string][]byte, err error) {
	names := slices.Sorted(maps.Keys(p))
	image := slices.IndexFunc(names, func(name string) bool { return matchesAny(imagePatterns, name) })
	if image < 0 {
		return nil, errNoKernel
	}
	release, payload, err := splitBzImage(p[names[image]])
	if err != nil {
		return nil, fmt.Errorf("%q %w", path.Base(names[image]), err)
	}
	config, found := p["boot/config-"+release]
	if !found {
		if config, found = p["lib/modules/"+release+"/config"]; !found {
			return nil, fmt.Errorf("it lacks boot/config-%s, which says what the kernel can do; give the whole package", release)
		}
	}
	drivers, err := checkConfig(string(config))
	if err != nil {
		return nil, err
	}
	k.Release, k.Modules, k.Depends, files = release, []string{}, map[string][]string{}, map[string][]byte{}
	for _, name := range drivers {
		if err := p.addModule(k, files, name); err != nil {
			return nil, err
		}
	}
	files[kernels.Image], err = unpackELF(payload)
	return files, err
}

var errNoKernel = errors.New("it holds no kernel (boot/vmlinuz-*); on Debian, get one with: " + kernels.GetCommand)

// addModule adds a module, after those that it depends on.
func (p parts) addModule(k *kernels.Kernel, files map[string][]byte, name string) error {
	if slices.Contains(k.Modules, name) {
		return nil
	} else if _, begun := files[kernels.ModuleFile(name)]; begun {
		return fmt.Errorf("the module %q depends on itself", name)
	} else if len(files) >= maxModules {
		return fmt.Errorf("its drivers need over %d modules", maxModules)
	}
	packed, found := p.module(k.Release, name)
	if !found {
		return fmt.Errorf("it lacks the module %q of %s; give the whole package", name, k.Release)
	}
	module, depends, err := unpackModule(packed, k.Release)
	if err != nil {
		return fmt.Errorf("the module %q: %w", name, err)
	}
	files[kernels.ModuleFile(name)] = module
	for _, dependency := range depends {
		if err := p.addModule(k, files, dependency); err != nil {
			return err
		}
		k.Depends[name] = append(k.Depends[name], dependency)
	}
	k.Modules = append(k.Modules, name)
	return nil
}

func (p parts) module(release, name string) (packed []byte, found bool) {
	for _, file := range slices.Sorted(maps.Keys(p)) {
		stem, _, _ := strings.Cut(path.Base(file), ".ko")
		if strings.HasPrefix(file, "lib/modules/"+release+"/kernel/") && moduleName(stem) == name {
			return p[file], true
		}
	}
	return nil, false
}

// moduleName follows the kernel, to which - and _ in a module's name are the same.
func moduleName(stem string) string { return strings.ReplaceAll(stem, "-", "_") }
