package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/controllers/extension"
	"github.com/postern-dev/postern/extensions/httpfacts"
)

func newHTTPFactsCommand() *cobra.Command {
	var f clusterFlags
	var logFormat string
	var options httpfacts.Options
	maxSize := byteSize(httpfacts.DefaultMaxBytes)
	cmd := &cobra.Command{
		Use:   "http-facts",
		Short: "Poll HTTP endpoints, and publish their responses as facts",
		Long: `Run the extension that polls the URL in each ConfigMap labelled ` + httpfacts.Selector + `.
Each flag can also be set in the environment, as for run.`,
		Example: "  postern http-facts -n postern --token-file ./token --token-origin https://api.example.com",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			from, log, err := f.startServer(&logFormat)
			if err != nil {
				return err
			}
			options.MaxBytes = int64(maxSize)
			conf := extension.Config{Clientset: from.Clientset, Namespace: from.Namespace, Logger: log, LabelKey: string(f.labelKey)}
			poller, err := httpfacts.New(conf, options)
			if err != nil {
				return err
			}
			log.Info("following policies", "selector", httpfacts.Selector)
			return poller.Start(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.TokenFile, "token-file", "", "a `file` with a bearer token, read at each poll")
	flags.StringVar(&options.TokenOrigin, "token-origin", "", "the only `origin` that gets the token, such as https://api.example.com")
	flags.Var(&maxSize, "max-response", "the largest response to accept")
	flags.StringVar(&logFormat, "log-format", "text", "text or json")
	f.registerNamespace(cmd)
	return cmd
}
