package mirror

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

const (
	tileHeight = 8 // as the go command asks for them
	fullTile   = 1 << tileHeight
	// maxStrayTiles is for a client that remembers a tree from an earlier run, and
	// needs a tile or two of each level to tie it to this one. Each could carry about three bytes.
	maxStrayTiles = 16

	toolchainModule = "golang.org/toolchain"
)

// A sumDB is the caller's checksum database (go.dev/ref/mod#checksum-database).
// The go command checks its signatures, so the mirror only decides what may be asked of it.
type sumDB struct {
	// key is GOSUMDB less any URL, and exempt is GONOSUMDB.
	key, name, exempt string
	// direct is used if no proxy has the database, or first, if GOSUMDB gave it.
	direct *url.URL

	finding sync.Mutex
	base    *url.URL

	mutex sync.Mutex
	// tiles are those that prove a record or a tree that the database sent, and the strays.
	tiles  map[tlog.Tile]bool
	size   int64
	strays int
}

func newSumDB(setting, exempt string) (db *sumDB, err error) {
	if setting == "sum.golang.google.cn" { // the go command's one alias
		setting = "sum.golang.org https://sum.golang.google.cn"
	}
	fields := strings.Fields(cmp.Or(strings.TrimSpace(setting), "sum.golang.org"))
	db = &sumDB{key: fields[0], exempt: exempt, tiles: map[tlog.Tile]bool{}}
	db.name, _, _ = strings.Cut(db.key, "+")
	switch len(fields) {
	case 1:
		db.direct, err = parseRegistry("GOSUMDB", "https://"+db.name)
	case 2:
		db.direct, err = parseRegistry("GOSUMDB", fields[1])
		db.base = db.direct
	default:
		err = errors.New("GOSUMDB has too many fields; write a key, and then a URL if need be")
	}
	return db, err
}

// serveSumDB serves NAME/supported, NAME/latest, NAME/lookup/MODULE@VERSION and NAME/tile/TILE.
func (m *Mirror) serveSumDB(w http.ResponseWriter, r *http.Request, rest string) error {
	if !m.list().Has(allowlist.Go) {
		return errNotFound
	}
	db := m.golang.sums
	rest, ours := strings.CutPrefix(rest, db.name+"/")
	var err error
	if !ours || db.key == "off" {
		return errNotFound
	} else if rest == "supported" {
		return nil
	} else if version, ok := strings.CutPrefix(rest, "lookup/"); ok {
		err = m.checkLookup(r.Context(), version)
	} else if rest != "latest" {
		err = m.checkTile(r.Context(), rest)
	}
	if err != nil {
		return err
	}
	answer, err := m.golang.readSums(r.Context(), rest)
	if err == nil {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(answer)
	}
	return err
}

func (m *Mirror) checkLookup(ctx context.Context, text string) error {
	escapedName, escapedVersion, _ := strings.Cut(text, "@")
	name, badName := module.UnescapePath(escapedName)
	version, badVersion := module.UnescapeVersion(escapedVersion)
	p, err := allowlist.New(allowlist.Go, name, version)
	if cmp.Or(badName, badVersion, err) != nil {
		return errNotFound
	} else if !m.allows(ctx, at(p, version+allowlist.ModOnly), exhaustive) {
		return refusal{Package: p}
	} else if name != toolchainModule && module.MatchPrefixPatterns(m.golang.sums.exempt, name) {
		return errNotFound
	}
	// Where any version or a pattern is allowed, only one that exists is named to the database.
	_, err = m.golang.readModule(ctx, goRequest{name, version, ".mod"})
	return err
}

// checkTile refuses a tile that no lookup explains, since its number could be a message.
func (m *Mirror) checkTile(ctx context.Context, path string) error {
	db := m.golang.sums
	tile, err := tlog.ParseTilePath(path)
	if err != nil || tile.H != tileHeight || tile.L < 0 || tile.L >= 64/tileHeight {
		return errNotFound
	}
	db.mutex.Lock()
	sized := db.size > 0
	db.mutex.Unlock()
	if !sized {
		if _, err := m.golang.readSums(ctx, "latest"); err != nil {
			return err
		}
	}
	db.mutex.Lock()
	defer db.mutex.Unlock()
	if db.tiles[tile] {
		return nil
	}
	// The client may have seen a later tree than the mirror has.
	if db.strays == maxStrayTiles || tile.N > 2*db.size>>(tileHeight*(tile.L+1)) {
		m.host.Refuse("a tile of the checksum database that no lookup needs", "")
		return errNotFound
	}
	db.strays++
	db.tiles[tile] = true
	return nil
}

// readSums fetches from the database, and notes which tiles prove the answer.
func (g *goUpstream) readSums(ctx context.Context, path string) ([]byte, error) {
	base, err := g.findSumDB(ctx)
	if err != nil {
		return nil, err
	}
	page, err := g.read(ctx, base.JoinPath(path).String(), "*/*")
	if err != nil {
		return nil, fmt.Errorf("the checksum database: %w", err)
	} else if strings.HasPrefix(path, "tile/") {
		return page.body, nil
	}
	record, note := int64(0), page.body
	if path != "latest" {
		record, _, note, err = tlog.ParseRecord(page.body)
	}
	text, _, _ := bytes.Cut(note, []byte("\n\n"))
	tree, badTree := tlog.ParseTree([]byte(string(text) + "\n"))
	if err != nil || badTree != nil {
		return nil, errors.New("the checksum database's answer is malformed")
	}
	g.sums.explain(record, tree.N)
	return page.body, nil
}

// explain allows the tiles above a record, and those along the edge of a tree.
func (db *sumDB) explain(record, size int64) {
	db.mutex.Lock()
	defer db.mutex.Unlock()
	db.size = max(db.size, size)
	for level := range 64 / tileHeight {
		for _, leaf := range []int64{record, size - 1, size} {
			db.tiles[tlog.Tile{H: tileHeight, L: level, N: leaf >> (tileHeight * (level + 1)), W: fullTile}] = true
		}
		hashes := size >> (tileHeight * level)
		db.tiles[tlog.Tile{H: tileHeight, L: level, N: hashes / fullTile, W: int(hashes % fullTile)}] = true
	}
}

// findSumDB picks the first proxy that has the database, as the go command does.
func (g *goUpstream) findSumDB(ctx context.Context) (*url.URL, error) {
	db := g.sums
	db.finding.Lock()
	defer db.finding.Unlock()
	if db.base != nil {
		return db.base, nil
	}
	err := g.eachProxy(func(proxy *url.URL) error {
		base := proxy.JoinPath("sumdb", db.name)
		_, err := g.read(ctx, base.JoinPath("supported").String(), "*/*")
		if err == nil {
			db.base = base
		}
		return err
	})
	if errors.Is(err, errNotFound) {
		db.base, err = db.direct, nil
	}
	return db.base, err
}
