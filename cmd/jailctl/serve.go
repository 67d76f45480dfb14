package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/serve"
	"github.com/jail/jail/nsjail"
)

func serveCommand(set *flags.Set) action {
	const keyVariable = "JAIL_SERVE_KEY"
	config := serve.Config{Say: say}
	set.StringVar(&config.Address, "listen", "8420", "serve at `[HOST:]PORT`, by default on loopback, with the key in $"+keyVariable+" or a new one")
	set.StringArrayVar(&config.Templates, "template", nil, "offer an image or a snapshot as a template: `NAME=IMAGE`")
	set.StringVar(&config.Domain, "domain", "", "answer to `NAME[:PORT]`, and serve sandboxes' ports as its subdomains")
	set.StringVar(&config.CertFile, "tls-cert", "", "serve TLS with the certificate in `FILE`")
	set.StringVar(&config.KeyFile, "tls-key", "", "the `FILE` with that certificate's key")
	set.StringVar(&config.Team, "team", "serve", "keep clients' snapshots under `NAME`/, and show them no others")
	set.IntVar(&config.MaxSandboxes, "max-sandboxes", 256, "hold at most `N` sandboxes, paused ones included")
	set.IntVar(&config.MaxSnapshots, "max-snapshots", 100, "keep at most `N` snapshots")
	upload := set.String("max-upload", "1G", "refuse an upload of more than `SIZE`")
	lifetime := set.String("max-lifetime", "24h", "refuse a sandbox's timeout of more than `DUR`")
	return func(policy nsjail.Policy) (err error) {
		if config.MaxUpload, err = flags.ParseSize(*upload, true); err != nil {
			return fmt.Errorf("--max-upload %q: %w", *upload, err)
		} else if config.MaxLifetime, err = flags.ParseDuration(*lifetime); err != nil {
			return fmt.Errorf("--max-lifetime %q: %w", *lifetime, err)
		}
		config.Policy, config.Key = policy, strings.TrimSpace(os.Getenv(keyVariable))
		os.Unsetenv(keyVariable) // so that no helper inherits it
		if config.Key == "" {
			config.Key = serve.NewKey()
		}
		ctx, stop := untilSignalled()
		defer stop()
		return serve.Run(ctx, config, func(url string) error {
			if strings.Contains(url, "[") { // a shell would take an IPv6 address's brackets for a pattern
				url = "'" + url + "'"
			}
			_, err := fmt.Printf("export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_API_KEY=%s\n", url, config.Key)
			return err
		})
	}
}
