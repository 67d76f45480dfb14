package serve

import (
	"cmp"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/jail/jail/cmd/internal/pool"
)

func download(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	c, err := callAs(r, query.Get("username"))
	if err != nil {
		return err
	}
	content, entry, err := c.files().Open(r.Context(), query.Get("path"))
	if err != nil {
		return lookupError(err)
	}
	defer content.Close()
	header := w.Header()
	header.Set("Content-Length", strconv.FormatInt(entry.Size, 10))
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(entry.Path)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(entry.Path)}))
	// A page that a program wrote must not run scripts with the server's origin when a signed URL is opened.
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	if r.Method == http.MethodHead {
		return nil
	} else if _, err := io.Copy(w, content); err != nil {
		abort()
	}
	return nil
}

func (s *server) upload(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	c, err := callAs(r, query.Get("username"))
	if err != nil {
		return err
	}
	most := s.MaxUpload
	if most <= 0 {
		most = math.MaxInt64
	}
	body, err := boundedBody(r, "under the server's --max-upload, an upload", most)
	if err != nil {
		return err
	}
	options := pool.WriteOptions{Attributes: map[string]string{}, DropAttributes: metadataPrefix}
	for name := range r.Header {
		if key, is := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); is && key != "" {
			options.Attributes[metadataPrefix+key] = r.Header.Get(name)
		}
	}
	written := []object{}
	err = eachFile(body, r.Header.Get("Content-Type"), query.Get("path"), func(name string, content io.Reader) error {
		entry, err := c.files().Write(r.Context(), name, content, options)
		written = append(written, addMetadata(object{"name": path.Base(entry.Path), "type": "file", "path": entry.Path}, entry))
		return fileError(err)
	})
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, written)
}

// eachFile passes on the files of an upload as they arrive. With a path in the query there can be only one.
func eachFile(body io.Reader, contentType, queryPath string, write func(path string, content io.Reader) error) error {
	mediaType, parameters, _ := mime.ParseMediaType(contentType)
	if mediaType != "multipart/form-data" {
		if queryPath == "" {
			return invalid("an upload needs ?path=, or parts in multipart/form-data")
		}
		return write(queryPath, body)
	}
	parts := multipart.NewReader(body, parameters["boundary"])
	for files := 0; ; {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && files == 0:
			return invalid(`the upload has no part named "file"`)
		case err == io.EOF:
			return nil
		case err != nil:
			return malformed("the upload", err)
		case part.FormName() != "file":
			continue
		}
		// Part.FileName would cut off the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := cmp.Or(queryPath, disposition["filename"])
		switch files++; {
		case name == "":
			return invalid("each part needs its path as its filename")
		case queryPath != "" && files > 1:
			return invalid("?path= names one file; leave it out to upload several")
		case files > maxUploadedFiles:
			return invalid("an upload may have at most %d files; send the rest in another", maxUploadedFiles)
		}
		if err := write(name, clientReader{part, "the upload"}); err != nil {
			return err
		}
	}
}
