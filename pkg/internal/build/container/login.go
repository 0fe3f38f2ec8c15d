package container

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"imgbuild/internal/text/problem"
)

// logins are the credentials of 'docker login', and then those of 'podman login'.
// The library alone reads only the first file that it finds, whatever registries that holds.
func logins() authn.Keychain {
	home, _ := os.UserHomeDir() // Without one, there is no file.
	if _, err := os.Stat(filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), home+"/.docker"), "config.json")); err != nil {
		return podmanLogins{}
	}
	return authn.NewMultiKeychain(authn.DefaultKeychain, podmanLogins{})
}

// podmanLogins reads the files of containers-auth.json(5).
type podmanLogins struct{}

func (podmanLogins) Resolve(repository authn.Resource) (authn.Authenticator, error) {
	home, _ := os.UserHomeDir()
	session := fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid())
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		session = dir + "/containers/auth.json"
	}
	lasting := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/containers/auth.json"
	for _, file := range []string{os.Getenv("REGISTRY_AUTH_FILE"), session, lasting} {
		login, err := readPodmanLogin(file, repository)
		if err != nil {
			return nil, err
		}
		found := authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken}
		if found != (authn.AuthConfig{}) {
			return authn.FromConfig(found), nil
		}
	}
	return authn.Anonymous, nil
}

func readPodmanLogin(file string, repository authn.Resource) (types.AuthConfig, error) {
	text, err := os.Open(file)
	// Root's session folder is closed to other users.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return types.AuthConfig{}, nil
	} else if err != nil {
		return types.AuthConfig{}, err
	}
	defer text.Close()
	stored, err := config.LoadFromReader(text)
	if err != nil { // The parser's message may quote a password.
		return types.AuthConfig{}, problem.Errorf("%s is damaged", file).WithRemedy("remove it, and run 'podman login' again")
	}
	key := repository.String()
	if rest, onHub := strings.CutPrefix(key, name.DefaultRegistry+"/"); onHub {
		key = "docker.io/" + rest
	}
	registry, _, _ := strings.Cut(key, "/")
	// A login may be for one namespace of a registry. The narrowest counts.
	for ; key != registry; key = path.Dir(key) {
		if login, ok := stored.AuthConfigs[key]; ok {
			return login, nil
		}
	}
	if stored.CredentialHelpers[registry] != "" {
		return stored.GetAuthConfig(registry)
	}
	// A file that Docker has written may give a registry as a URL.
	for _, form := range []string{registry, "https://" + registry, "http://" + registry, "https://" + repository.RegistryStr() + "/v1/"} {
		if login, ok := stored.AuthConfigs[form]; ok {
			return login, nil
		}
	}
	return types.AuthConfig{}, nil
}
