package mirror

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

const (
	maxMetadataBytes = 4 << 20
	maxProjectBytes  = 256 << 10
	// maxUnpackedBytes bounds how much of a source archive is searched.
	maxUnpackedBytes = 1 << 30
)

// pythonMetadata is what a wheel or a source archive says of itself. No code of it is run to find out.
type pythonMetadata struct {
	requires, buildRequires []string
	requiresPython, summary string
}

// pythonMetadata reads the file that an index offers beside a wheel (PEP 658), or else the archive.
func (m *Mirror) pythonMetadata(ctx context.Context, project string, file artifact) (metadata pythonMetadata, err error) {
	if file.address == nil {
		return metadata, errNotFound
	}
	if file.hasMetadata && strings.HasSuffix(file.name, ".whl") {
		if page, err := m.pypi.read(ctx, file.metadata().address.String(), "*/*"); err == nil {
			return parseCoreMetadata(string(page.body)), nil
		} else if !errors.Is(err, errNotFound) {
			return metadata, err
		}
	}
	err = m.withIndex(ctx, func() error {
		page, err := m.pypi.read(ctx, file.address.String(), "*/*")
		if err == nil {
			metadata, err = parsePythonArchive(project, file.name, page.body)
		}
		return err
	})
	return metadata, err
}

// parseCoreMetadata reads the header of a METADATA or PKG-INFO file.
func parseCoreMetadata(text string) (metadata pythonMetadata) {
	for line := range strings.Lines(text) {
		if strings.TrimRight(line, "\r\n") == "" {
			break
		}
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.Clone(strings.TrimSpace(value)); strings.ToLower(key) {
		case "requires-dist":
			metadata.requires = append(metadata.requires, value)
		case "requires-python":
			metadata.requiresPython = value
		case "summary":
			metadata.summary = value
		}
	}
	return metadata
}

func parsePythonArchive(project, name string, data []byte) (pythonMetadata, error) {
	files := map[string]string{}
	isWheel := strings.HasSuffix(name, ".whl")
	err := eachInArchive(name, data, func(name string, open func() io.Reader) {
		folder, base := path.Split(path.Clean(name))
		owner, isEggInfo := strings.CutSuffix(path.Base(folder), ".egg-info")
		wanted := strings.Count(folder, "/") == 1 && (base == "PKG-INFO" || base == "pyproject.toml")
		if isWheel {
			wanted = strings.Count(folder, "/") == 1 && strings.HasSuffix(folder, ".dist-info/") && base == "METADATA"
		} else if isEggInfo && base == "requires.txt" {
			p, _ := allowlist.New(allowlist.PyPI, owner, "")
			wanted = p.Name == project
		}
		if _, seen := files[base]; wanted && !seen {
			text, _ := io.ReadAll(io.LimitReader(open(), maxMetadataBytes))
			files[base] = string(text)
		}
	})
	if err != nil {
		return pythonMetadata{}, errors.New("its archive is malformed, or neither a zip nor a tar with gzip or bzip2")
	} else if isWheel {
		return parseCoreMetadata(files["METADATA"]), nil
	}

	var settings struct {
		Project     struct{ Dependencies []string }
		BuildSystem struct{ Requires []string } `toml:"build-system"`
	}
	if text := files["pyproject.toml"]; len(text) > maxProjectBytes || toml.Unmarshal([]byte(text), &settings) != nil {
		return pythonMetadata{}, errors.New("its pyproject.toml is malformed or too large")
	}
	metadata := parseCoreMetadata(files["PKG-INFO"])
	if metadata.requires == nil {
		metadata.requires = append(parseEggRequires(files["requires.txt"]), settings.Project.Dependencies...)
	}
	if metadata.buildRequires = settings.BuildSystem.Requires; metadata.buildRequires == nil {
		metadata.buildRequires = []string{"setuptools"} // PEP 518's default
	}
	// Before version 70, setuptools asks for wheel once it runs.
	if slices.ContainsFunc(metadata.buildRequires, func(text string) bool { need, _ := allowlist.PythonNeed(text); return need.Name == "setuptools" }) {
		metadata.buildRequires = append(metadata.buildRequires, "wheel")
	}
	return metadata, nil
}

// parseEggRequires reads setuptools' requires.txt, whose sections are [EXTRA:MARKER].
func parseEggRequires(text string) (requires []string) {
	marker := ""
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") && len(line) <= 1024 {
			var terms []string
			extra, condition, _ := strings.Cut(strings.Trim(line, "[]"), ":")
			if condition != "" {
				terms = append(terms, "("+condition+")")
			}
			if extra != "" {
				terms = append(terms, `extra == "`+extra+`"`)
			}
			marker = strings.TrimSuffix("; "+strings.Join(terms, " and "), "; ")
		} else if line != "" && len(requires) < maxDependencies {
			requires = append(requires, line+marker)
		}
	}
	return requires
}

func eachInArchive(name string, data []byte, visit func(name string, open func() io.Reader)) (err error) {
	var stream io.Reader = bytes.NewReader(data)
	switch path.Ext(name) {
	case ".whl", ".zip":
		archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return err
		}
		for _, file := range archive.File {
			visit(file.Name, func() io.Reader {
				content, failure := file.Open()
				if failure != nil {
					err = failure
					return strings.NewReader("")
				}
				return content
			})
		}
		return err
	case ".gz", ".tgz":
		if stream, err = gzip.NewReader(stream); err != nil {
			return err
		}
	case ".bz2":
		stream = bzip2.NewReader(stream)
	}
	for archive := tar.NewReader(io.LimitReader(stream, maxUnpackedBytes)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(header.Name, func() io.Reader { return archive })
	}
}
