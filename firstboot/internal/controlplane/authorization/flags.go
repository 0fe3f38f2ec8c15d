package authorization

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// The API server refuses these flags beside --authorization-config, so they move into that file.
const (
	modeFlag            = "authorization-mode"
	webhookFileFlag     = "authorization-webhook-config-file"
	webhookVersionFlag  = "authorization-webhook-version"
	authorizedTTLFlag   = "authorization-webhook-cache-authorized-ttl"
	unauthorizedTTLFlag = "authorization-webhook-cache-unauthorized-ttl"
)

const webhookType = "Webhook"

// Flags returns the user's arguments for the API server, with the config in place of those that it replaces.
func Flags(args map[string]string) map[string]string {
	flags := map[string]string{}
	maps.Copy(flags, args)
	flags["authorization-config"] = ConfigPath
	for _, name := range []string{modeFlag, webhookVersionFlag, authorizedTTLFlag, unauthorizedTTLFlag} {
		delete(flags, name)
	}
	// Without its mode the file is a mistake. The flag then stays, so that the API server refuses to start.
	if slices.Contains(modes(args), webhookType) {
		delete(flags, webhookFileFlag)
	}
	return flags
}

func modes(args map[string]string) []string {
	return strings.FieldsFunc(cmp.Or(args[modeFlag], "Node,RBAC"), func(r rune) bool { return r == ',' || r == ' ' || r == '"' })
}

// userAuthorizers returns what the API server itself would make of the flags, with its defaults.
func userAuthorizers(args map[string]string) []authorizer {
	var authorizers []authorizer
	for _, mode := range modes(args) {
		a := authorizer{Type: mode, Name: strings.ToLower(mode)}
		if mode == webhookType {
			a.Name = "default"
			a.Webhook = &webhook{
				Timeout:         "30s",
				AuthorizedTTL:   cacheTTL(cmp.Or(args[authorizedTTLFlag], "5m")),
				UnauthorizedTTL: cacheTTL(cmp.Or(args[unauthorizedTTLFlag], "30s")),
				ReviewVersion:   cmp.Or(args[webhookVersionFlag], "v1beta1"),
				FailurePolicy:   "NoOpinion",
				// The pod's working directory is the root.
				Connection: connection{Type: "KubeConfigFile", KubeconfigFile: path.Join("/", args[webhookFileFlag])},
			}
		}
		authorizers = append(authorizers, a)
	}
	return authorizers
}

// cacheTTL keeps the meaning of zero. In a flag it switches the cache off, and in the file it asks for the default.
func cacheTTL(text string) string {
	if ttl, err := time.ParseDuration(text); err == nil && ttl == 0 {
		return "1ns"
	}
	return text
}
