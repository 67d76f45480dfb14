package gitdir

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

// maxDepth bounds the nesting of trees, and of tags.
const maxDepth = 512

// A Link is a mention of an object. A blob need not be read, since it mentions no other.
type Link struct {
	ID   git.ID
	Blob bool
}

// Walk calls visit once with each object that roots lead to, and goes on from those
// for which it returns true. The parents of a shallow commit are left out.
func (s *Store) Walk(roots []Link, shallow map[git.ID]bool, visit func(git.ID) (bool, error)) error {
	seen := map[Link]bool{}
	var pending []Link
	add := func(links []Link) {
		for _, link := range links {
			if !seen[link] {
				seen[link], pending = true, append(pending, link)
			}
		}
	}
	for add(roots); len(pending) > 0; {
		if len(seen) > git.MaxEntries {
			return fmt.Errorf("there are more than %d objects to follow", git.MaxEntries)
		}
		link := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if follow, err := visit(link.ID); err != nil {
			return err
		} else if !follow || link.Blob {
			continue
		}
		o, err := s.read(link.ID)
		if err != nil {
			return err
		}
		links, err := s.links(o)
		if err != nil {
			return about("object "+link.ID.Short(), err)
		} else if shallow[link.ID] && o.kind == "commit" {
			links = links[:1]
		}
		add(links)
	}
	return nil
}

// links lists what an object mentions. A commit's tree comes first.
func (s *Store) links(o object) (links []Link, err error) {
	switch o.kind {
	case "blob":
		return nil, nil
	case "tree":
		entries, err := s.parseTree(o.content)
		for _, e := range entries {
			if e.Mode != git.ModeSubmodule {
				links = append(links, Link{e.ID, e.Mode != git.ModeTree})
			}
		}
		return links, err
	}
	field := map[string]string{"commit": "tree ", "tag": "object "}[o.kind]
	for in := (&cursor{rest: o.content}); ; field = "parent " {
		text, found := strings.CutPrefix(string(in.until('\n')), field)
		if !found && len(links) > 0 {
			return links, nil
		} else if !found || s.hash.Parse(text) == "" {
			return nil, git.ErrMalformed
		}
		links = append(links, Link{ID: s.hash.Parse(text)})
	}
}

func (s *Store) parseTree(content []byte) (entries []git.Entry, err error) {
	for in := (&cursor{rest: content}); len(in.rest) > 0; {
		mode, err := strconv.ParseUint(string(in.until(' ')), 8, 16)
		e := git.Entry{Name: string(in.until(0)), ID: git.ID(in.take(int(s.hash))), Mode: int(mode) &^ 0o7777}
		if in.bad || err != nil {
			return nil, git.ErrMalformed
		}
		// Old trees have other permissions, such as 664, of which git reads one bit.
		if e.Mode == git.ModeFile&^0o777 {
			e.Mode = git.ModeFile | int(mode&0o100>>6)*0o111
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// Peel follows a tag to the first object that is no tag.
func (s *Store) Peel(id git.ID) (git.ID, error) {
	id, _, err := s.follow(id, "tag")
	return id, err
}

// follow takes the first link of each object for as long as it is of the kind through.
func (s *Store) follow(id git.ID, through string) (git.ID, object, error) {
	for range maxDepth {
		o, err := s.read(id)
		if err != nil || o.kind != through {
			return id, o, err
		}
		links, err := s.links(o)
		if err != nil {
			return id, o, about("object "+id.Short(), err)
		}
		id = links[0].ID
	}
	return id, object{}, errors.New("tags are nested too deep")
}

// Flatten replaces each entry that stands for a tree or commit with the files in it, which inherit its flags.
// Such an entry's name is empty, or ends in a slash.
func (s *Store) Flatten(entries []git.Entry) (files []git.Entry, err error) {
	count, nameBytes := 0, 0
	var add func(e git.Entry, depth int) error
	add = func(e git.Entry, depth int) error {
		count, nameBytes = count+1, nameBytes+len(e.Name)
		if count > git.MaxEntries || nameBytes > git.MaxInMemory {
			return git.ErrTooLarge
		} else if depth > maxDepth {
			return fmt.Errorf("it is more than %d folders deep", maxDepth)
		} else if e.Mode != git.ModeTree {
			files = append(files, e)
			return nil
		}
		_, tree, err := s.follow(e.ID, "commit")
		if err != nil {
			return err
		}
		inner, err := s.parseTree(tree.content)
		if err != nil || tree.kind != "tree" {
			return about("object "+e.ID.Short(), git.ErrMalformed)
		}
		for _, child := range inner {
			if !git.ValidPath(child.Name) {
				return fmt.Errorf("git would not check out %.200q", e.Name+child.Name)
			}
			child.Name, child.Flags = e.Name+child.Name, e.Flags
			if child.Mode == git.ModeTree {
				child.Name += "/"
			}
			if err := add(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	for _, e := range entries {
		if err := add(e, 0); err != nil {
			return nil, err
		}
	}
	return files, nil
}
