// Package authorization makes a control plane's API server deny revoked credentials.
//
// Kubernetes cannot revoke a certificate. But the API server reloads its authorization config
// when the file changes, and a webhook in that file can be limited to certain users and
// certificates. So the file starts with webhooks that match only revoked credentials, and that
// deny. No other request reaches them, so the cluster does not depend on the agent.
package authorization

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

const (
	// dir is below the folder of certificates, which the API server's pod sees already.
	dir = clustertls.PKIDir + "/authorization"
	// ConfigPath is the value of the API server's --authorization-config.
	ConfigPath = dir + "/config.json"

	// ownPrefix starts the names of the authorizers that deny.
	ownPrefix = "imgbuild-"
)

// config has the fields of AuthorizationConfiguration that we set. Its own Go types come only
// with the API server's library.
type config struct {
	APIVersion  string       `json:"apiVersion"`
	Kind        string       `json:"kind"`
	Authorizers []authorizer `json:"authorizers"`
}

type authorizer struct {
	Type    string   `json:"type"`
	Name    string   `json:"name"`
	Webhook *webhook `json:"webhook,omitempty"`
}

func (a authorizer) isOwn() bool { return strings.HasPrefix(a.Name, ownPrefix) }

type webhook struct {
	Timeout               string      `json:"timeout"`
	AuthorizedTTL         string      `json:"authorizedTTL"`
	UnauthorizedTTL       string      `json:"unauthorizedTTL"`
	ReviewVersion         string      `json:"subjectAccessReviewVersion"`
	MatchConditionVersion string      `json:"matchConditionSubjectAccessReviewVersion,omitempty"`
	FailurePolicy         string      `json:"failurePolicy"`
	Connection            connection  `json:"connectionInfo"`
	MatchConditions       []condition `json:"matchConditions,omitempty"`
}

type connection struct {
	Type           string `json:"type"`
	KubeconfigFile string `json:"kubeConfigFile"`
}

type condition struct {
	Expression string `json:"expression"`
}

// configMutex is held while the config is rewritten. Configure and the Enforcer each write a part of it.
var configMutex sync.Mutex

// Configure writes the config for an API server that is about to start with the user's arguments.
func Configure(root string, args map[string]string) error {
	configMutex.Lock()
	defer configMutex.Unlock()
	var own []authorizer
	if current, err := readDenials(root); err == nil {
		own = current.authorizers()
	} else {
		// The controller repairs a damaged copy, and it needs the API server. The Enforcer reports the error.
		own, _, _ = readConfig(root)
	}
	return writeConfig(root, own, userAuthorizers(args))
}

// updateConfig replaces the authorizers that deny. It does nothing before Configure has run.
func updateConfig(root string, own []authorizer) error {
	configMutex.Lock()
	defer configMutex.Unlock()
	_, others, err := readConfig(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return writeConfig(root, own, others)
}

func readConfig(root string) (own, others []authorizer, err error) {
	var stored config
	if err := jsonfile.Read(filepath.Join(root, ConfigPath), &stored); errors.Is(err, jsonfile.ErrDamaged) {
		return nil, nil, problem.Errorf("%w", err).WithRemedy("remove it, and it is made again")
	} else if err != nil {
		return nil, nil, err
	}
	for _, a := range stored.Authorizers {
		if a.isOwn() {
			own = append(own, a)
		} else {
			others = append(others, a)
		}
	}
	return own, others, nil
}

func writeConfig(root string, own, others []authorizer) error {
	// The API server refuses a config that names a missing file.
	for kind := range reasons {
		if _, err := fileio.Keep(filepath.Join(root, kind.kubeconfigPath()), kind.kubeconfig(), 0o600); err != nil {
			return err
		}
	}
	whole := config{APIVersion: "apiserver.config.k8s.io/v1", Kind: "AuthorizationConfiguration", Authorizers: slices.Concat(own, others)}
	return fileio.KeepJSON(filepath.Join(root, ConfigPath), whole, 0o600)
}
