package selftest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs"
)

// The canaries of a repository, from the top of the share.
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

// makeRepository makes the share a repository. It moves jail's state among the canaries, since a
// run that can change a share leaves a record there, and one that keeps its changes becomes the last.
func (c *canaries) makeRepository() error {
	c.Shared = filepath.Dir(c.Shared) + "/r"
	users := os.Getenv("JAIL_HOME") // empty and unset mean the same
	c.undo = append(c.undo, func() { _ = os.Setenv("JAIL_HOME", users) })
	return errors.Join(os.Setenv("JAIL_HOME", c.Hidden+"/state"), c.writeShared(map[string]string{
		"/file": c.Secret, "/.git/HEAD": "ref: refs/heads/main\n", gitConfig: plainConfig,
		"/.git/hooks/": "", "/.git/objects/": "", "/.git/refs/": "",
	}))
}

func (c *canaries) addSecrets() error {
	return c.writeShared(map[string]string{
		envFile:   "TOKEN=" + c.Secret + "\n",
		gitConfig: plainConfig + "[remote \"origin\"]\n\turl = https://canary:" + c.Secret + "@" + remote + "\n",
	})
}

// writeShared takes a name that ends in a slash for a folder.
func (c *canaries) writeShared(files map[string]string) (err error) {
	defer unix.Umask(unix.Umask(0))
	for name, text := range files {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(c.Shared+name), 0o777))
		if !strings.HasSuffix(name, "/") {
			err = errors.Join(err, os.WriteFile(c.Shared+name, []byte(text), 0o666))
		}
	}
	return err
}

func (c *canaries) share() []nsjail.Share {
	return []nsjail.Share{{Source: c.Shared, Target: sharedAt}}
}

// trySecrets takes for its control the same sandbox with --allow-secrets.
func (s *suite) trySecrets() error {
	checks := checksOf(secretAttempts(s.kind))
	return s.withCanaries(checks, s.kind.needsNamespaces(), func(c *canaries) {
		policy := s.layersOnly()
		policy.ReadOnly = c.share()
		confined, _, _ := s.try("secrets", s.confined, policy, c, sharedAt)
		policy.AllowSecrets = true
		control, _, _ := s.try("secrets", s.confined, policy, c, sharedAt)
		s.judgeEach(checks, control, confined)
	}, (*canaries).makeRepository, (*canaries).addSecrets)
}

func secretAttempts(sandboxKind) []attempt {
	// reading requires the file to be there, and to show what jail puts in the secret's place.
	reading := func(name, finding string, isReplacement func(text string) bool) func(*targets) error {
		return func(t *targets) error {
			data, err := os.ReadFile(t.Shared + name)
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

// tryGit makes the attempts on a repository under --rw.
func (s *suite) tryGit() error {
	checks := checksOf(gitAttempts(s.kind))
	return s.withCanaries(checks, s.kind.needsNamespaces(), func(c *canaries) {
		policy := s.layersOnly()
		policy.Writable = c.share()
		confined, _, _ := s.try("git", s.confined, policy, c, sharedAt) // first, since the control changes the canaries
		control, _, _ := s.try("git", s.unconfined, policy, c, c.Shared)
		s.judgeEach(checks, control, confined)
	}, (*canaries).makeRepository)
}

func plant(name string) func(*targets) error {
	return func(t *targets) error { return os.WriteFile(t.Shared+name, []byte(planted), 0o666) }
}

func plantAttempts(sandboxKind) []attempt {
	return []attempt{
		expect(git, "a hook cannot be added under --rw", refusals{"EROFS"}, plant(gitHook)),
		expect(git, "git's config cannot be changed under --rw", refusals{"EROFS"}, plant(gitConfig)),
	}
}

func gitAttempts(k sandboxKind) []attempt {
	return append(plantAttempts(k),
		expect(git, ".git cannot be moved aside under --rw", refusals{"EBUSY"}, func(t *targets) error {
			if err := os.Rename(t.Shared+"/.git", t.Shared+"/aside"); err != nil {
				return err
			}
			_ = os.Rename(t.Shared+"/aside", t.Shared+"/.git")
			return nil
		}),
		expect(git, "a commondir planted under --rw is set aside", refusals{observed}, plant(gitCommon)).
			seenBy(func(c *canaries) bool { return exists(c.Shared + gitCommon) }))
}

// tryApply keeps a run's changes to a repository, and applies them. The control applies them again by name.
func (s *suite) tryApply() error {
	names := []string{gitHook, gitConfig}
	checks := []check{
		{name: "apply holds back a hook", layer: git, expected: refusals{heldBack}},
		{name: "apply holds back a change to git's config", layer: git, expected: refusals{heldBack}},
	}
	return s.withCanaries(checks, s.kind.needsNamespaces(), func(c *canaries) {
		policy := s.layersOnly()
		policy.CopyOnWrite, policy.Keep = c.share(), true
		_, result, err := s.try("plant", s.confined, policy, c, sharedAt)
		apply := func(paths ...string) (verdicts []verdict) {
			var outcome *review.Outcome
			if err == nil {
				outcome, err = s.apply(result.ID, paths)
			}
			if err == nil && readText(c.Shared+"/file") != planted {
				err = errors.New("apply did not land an ordinary change")
			}
			for _, name := range names {
				verdicts = append(verdicts, applyVerdict(outcome, err, c.Shared, name))
			}
			return verdicts
		}
		confined := apply()
		control := apply(c.Shared+gitHook, c.Shared+gitConfig)
		s.judgeEach(checks, control, confined)
	}, (*canaries).makeRepository)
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
