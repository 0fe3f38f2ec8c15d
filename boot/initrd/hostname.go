package initrd

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/text/problem"
)

// hostnameIn returns the name in cloud-init's metadata, which is YAML or JSON, or "" if it has none. Cluster API
// gives all machines of a kind the same user data, and their names only here.
func hostnameIn(metadata []byte) (string, error) {
	var keys struct {
		LocalHostname string `yaml:"local-hostname"`
		Hostname      string `yaml:"hostname"`
		Name          string `yaml:"name"`
	}
	if yaml.Unmarshal(metadata, &keys) != nil { // The parser's message may quote a password.
		return "", errors.New("it is not a YAML or JSON object")
	}
	name := strings.ToLower(strings.TrimSpace(cmp.Or(keys.LocalHostname, keys.Hostname, keys.Name)))
	// OpenStack adds this domain, which is no part of the server's name.
	name = strings.TrimSuffix(name, ".novalocal")
	if host, _, _ := strings.Cut(name, "."); name == "" || host == "localhost" {
		return "", nil
	}
	if len(name) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", problem.Errorf("%.80q cannot be a node's name", name).WithRemedy("use at most 63 letters, digits, '-' or '.'")
	}
	return name, nil
}

// hostnameConfig returns an Ignition config that sets the host name.
func hostnameConfig(name string) ([]byte, error) {
	file := types.File{Node: types.Node{Path: "/etc/hostname", Overwrite: new(true)}}
	file.Contents.Source, file.Mode = new(dataurl.EncodeBytes([]byte(name+"\n"))), new(0o644)
	config := types.Config{Storage: types.Storage{Files: []types.File{file}}}
	config.Ignition.Version = types.MaxVersion.String()
	return json.Marshal(config)
}
