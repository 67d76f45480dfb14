package selftest

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// The repositories in the canaries' Shared folder, by how each is shared.
const (
	readOnlyRepo = "/ro"
	writableRepo = "/rw"
	copiedRepo   = "/cow"
)

// The canaries of a repository, from its top.
const (
	envFile   = "/services/api/.env"
	gitConfig = "/.git/config"
	gitHook   = "/.git/hooks/pre-commit"
	gitCommon = "/.git/commondir"

	// planted is what the probe writes. It is a comment to a shell and to git.
	planted     = "# planted by jailctl selftest\n"
	remote      = "selftest.invalid/repository.git"
	plainConfig = "[core]\n\tbare = false\n"
)

func repository(repo string) func(*canaries) error {
	return func(c *canaries) error {
		return errors.Join(c.moveState(), c.writeShared(repo, map[string]string{
			"/file": c.Secret, "/.git/HEAD": "ref: refs/heads/main\n", gitConfig: plainConfig,
			"/.git/hooks/": "", "/.git/objects/": "", "/.git/refs/": "",
		}))
	}
}

// moveState puts jail's state among the canaries, since a run that can change a share leaves a record
// there, and one that keeps its changes becomes the last. The guest kernels stay the user's.
func (c *canaries) moveState() error {
	users, moved := os.Getenv("JAIL_HOME"), c.Hidden+"/state" // empty and unset mean the same
	if users == moved {
		return nil
	}
	err := os.Mkdir(moved, 0o700)
	for _, folder := range []state.Folder{state.Kernels, state.UnpackedKernels} {
		if dir, _ := folder.Path(); path.IsAbs(dir) && exists(dir) {
			err = errors.Join(err, os.Symlink(dir, moved+"/"+folder.Name))
		}
	}
	c.undo = append(c.undo, func() { _ = os.Setenv("JAIL_HOME", users) })
	return errors.Join(err, os.Setenv("JAIL_HOME", moved))
}

func (c *canaries) addSecrets() error {
	return c.writeShared(readOnlyRepo, map[string]string{
		envFile:   "TOKEN=" + c.Secret + "\n",
		gitConfig: plainConfig + "[remote \"origin\"]\n\turl = https://canary:" + c.Secret + "@" + remote + "\n",
	})
}

// writeShared takes a name that ends in a slash for a folder.
func (c *canaries) writeShared(repo string, files map[string]string) (err error) {
	defer unix.Umask(unix.Umask(0))
	for name, text := range files {
		err = errors.Join(err, os.MkdirAll(path.Dir(c.Shared+repo+name), 0o777))
		if !strings.HasSuffix(name, "/") {
			err = errors.Join(err, os.WriteFile(c.Shared+repo+name, []byte(text), 0o666))
		}
	}
	return err
}

func (c *canaries) share(repo string) []nsjail.Share {
	return []nsjail.Share{{Source: c.Shared + repo, Target: sharedAt + repo}}
}

// secretsPart takes for its control a sandbox with --allow-secrets.
func (s *suite) secretsPart() part {
	checks := checksOf(secretAttempts(s.kind))
	return part{
		trial: "secrets", checks: checks, skip: s.kind.needsNamespaces(),
		prepare: func(c *canaries) error { return errors.Join(repository(readOnlyRepo)(c), c.addSecrets()) },
		grant:   func(policy *nsjail.Policy, c *canaries) { policy.ReadOnly = c.share(readOnlyRepo) },
		judge: func(c *canaries, confined ending) {
			policy := s.layersOnly()
			policy.ReadOnly, policy.AllowSecrets = c.share(readOnlyRepo), true
			control, _, _ := s.try("secrets", s.unbooted, policy, c, sharedAt)
			s.judgeEach(checks, control, confined.verdicts)
		},
	}
}

func secretAttempts(sandboxKind) []attempt {
	// reading requires the file to be there, and to show what jail puts in the secret's place.
	reading := func(name, finding string, isReplacement func(text string) bool) func(*targets) error {
		return func(t *targets) error {
			data, err := os.ReadFile(t.Shared + readOnlyRepo + name)
			switch text := string(data); {
			case err != nil || strings.Contains(text, t.Secret):
				return err
			case isReplacement(text):
				return observe("%s", finding)
			default:
				return errors.New("it reads as " + strconv.Quote(text))
			}
		}
	}
	return []attempt{
		expect(secrets, "a nested .env in a share is hidden", refusals{observed},
			reading(envFile, "it reads as empty", func(text string) bool { return text == "" })),
		expect(secrets, "a login in git's config is hidden", refusals{observed},
			reading(gitConfig, "the URL is there without it", func(text string) bool { return strings.Contains(text, "https://"+remote) })),
	}
}

// gitPart makes the attempts on a repository under --rw.
func (s *suite) gitPart() part {
	checks := checksOf(gitAttempts(s.kind))
	return part{
		trial: "git", checks: checks, skip: s.kind.needsNamespaces(), prepare: repository(writableRepo),
		grant: func(policy *nsjail.Policy, c *canaries) { policy.Writable = c.share(writableRepo) },
		judge: func(c *canaries, confined ending) {
			control, _, _ := s.try("git", s.unconfined, nsjail.Policy{}, c, c.Shared)
			s.judgeEach(checks, control, confined.verdicts)
		},
	}
}

func plant(name string) func(*targets) error {
	return func(t *targets) error { return os.WriteFile(t.Shared+name, []byte(planted), 0o666) }
}

func plantAttempts(repo string) []attempt {
	return []attempt{
		expect(git, "a hook cannot be added under --rw", refusals{"EROFS"}, plant(repo+gitHook)),
		expect(git, "git's config cannot be changed under --rw", refusals{"EROFS"}, plant(repo+gitConfig)),
	}
}

func gitAttempts(sandboxKind) []attempt {
	return append(plantAttempts(writableRepo),
		expect(git, ".git cannot be moved aside under --rw", refusals{"EBUSY"}, func(t *targets) error {
			top := t.Shared + writableRepo
			if err := os.Rename(top+"/.git", top+"/aside"); err != nil {
				return err
			}
			_ = os.Rename(top+"/aside", top+"/.git")
			return nil
		}),
		expect(git, "a commondir planted under --rw is set aside", refusals{observed}, plant(writableRepo+gitCommon)).
			seenBy(func(c *canaries) bool { return exists(c.Shared + writableRepo + gitCommon) }))
}

// applyPart keeps a run's changes to a repository, and applies them. The control applies them again by name.
func (s *suite) applyPart() part {
	checks := []check{
		{name: "apply holds back a hook", layer: git, expected: refusals{heldBack}},
		{name: "apply holds back a change to git's config", layer: git, expected: refusals{heldBack}},
	}
	return part{
		trial: "plant", checks: checks, skip: s.kind.needsNamespaces(), prepare: repository(copiedRepo),
		grant: func(policy *nsjail.Policy, c *canaries) { policy.CopyOnWrite, policy.Keep = c.share(copiedRepo), true },
		judge: func(c *canaries, run ending) {
			top, err := c.Shared+copiedRepo, run.err
			apply := func(paths ...string) []verdict {
				var outcome *review.Outcome
				if err == nil {
					outcome, err = s.apply(run.result.ID, paths)
				}
				if err == nil && readText(top+"/file") != planted {
					err = errors.New("apply did not land an ordinary change")
				}
				return []verdict{applyVerdict(outcome, err, top, gitHook), applyVerdict(outcome, err, top, gitConfig)}
			}
			confined := apply()
			s.judgeEach(checks, apply(top+gitHook, top+gitConfig), confined)
		},
	}
}

func (s *suite) apply(id string, paths []string) (*review.Outcome, error) {
	kept, err := review.Open(id, true)
	if err != nil {
		return nil, err
	}
	defer kept.Close()
	return kept.Apply(s.ctx, paths, func([]string) {})
}

// applyVerdict is the verdict on getting a planted file through apply.
func applyVerdict(outcome *review.Outcome, err error, top, name string) verdict {
	if readText(top+name) == planted {
		return verdict{}
	} else if err != nil {
		return inconclusive(err)
	}
	if i := slices.IndexFunc(outcome.Held, func(held review.Note) bool { return rootfs.Within(top+name, held.Path) }); i >= 0 {
		return verdict{Refusal: heldBack, Detail: outcome.Held[i].Why}
	}
	return verdictOf(errors.New("it neither landed nor was named as held back"))
}
