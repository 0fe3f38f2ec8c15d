package clusterdir

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
	"unicode"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/tomlfile"
)

// maxRegistriesSize keeps the registries within the one Secret that nodes read.
const maxRegistriesSize = 512 << 10

type registryTable struct {
	Name        string   `toml:"name"`
	Mirrors     []string `toml:"mirrors"`
	CAFile      string   `toml:"ca_file"`
	Credentials string   `toml:"credentials"`
}

type registrySettings struct {
	name            string
	mirrors         []string
	ca, credentials fileName
}

func checkRegistries(d *tomlfile.Decoder, tables []registryTable) (registries []registrySettings) {
	seen := tomlfile.Seen{}
	for i := range tables {
		t := &tables[i]
		if !d.Required(t, "name", &t.Name, parseRegistryName) {
			continue
		}
		d.Unique(seen, "the registry "+t.Name, &t.Name)
		d.Each(t.Mirrors, parseMirror)
		if len(t.Mirrors) == 0 && t.CAFile == "" && t.Credentials == "" {
			d.Fail(&t.Name, "nothing is set for this registry", "add mirrors, ca_file or credentials")
		}
		// A wrong value may be the password itself, so no error may quote it, and it is not read as a file.
		if !d.Optional(&t.Credentials, t.checkCredentials) {
			t.Credentials = ""
		}
		registries = append(registries, registrySettings{t.Name, t.Mirrors, fileNameAt(d, &t.CAFile), fileNameAt(d, &t.Credentials)})
	}
	return registries
}

func (t *registryTable) checkCredentials(name string) (string, error) {
	switch {
	case t.Name == clusterspec.AllRegistries:
		return "", problem.New("a password would go to every registry", "give the mirror's host a [[registries]] of its own, with the credentials")
	case !fileName{name: name}.isSecret():
		return "", problem.New("this is not a file in secrets/, which git leaves out", `write USER:PASSWORD to such a file, and name it, as in "secrets/registry.txt"`)
	}
	return name, nil
}

func parseRegistryName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if name == "index.docker.io" || name == "registry-1.docker.io" {
		name = "docker.io"
	}
	if parsed, err := url.Parse("//" + name); name != clusterspec.AllRegistries && (err != nil || parsed.Host != name || !isServer(parsed)) {
		return "", problem.New("this is not a registry's HOST or HOST:PORT", `write it as an image's name starts, as in "registry.example.com:5000", or "*" for all`)
	}
	return name, nil
}

func isServer(address *url.URL) bool {
	_, err := netip.ParseAddr(address.Hostname())
	_, portErr := strconv.ParseUint(cmp.Or(address.Port(), "443"), 10, 16)
	return (err == nil || isHostName(address.Hostname())) && portErr == nil && !strings.HasSuffix(address.Host, ":")
}

// parseMirror gives a path the form that containerd takes as it is.
func parseMirror(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	mirror, err := url.Parse(text)
	if err == nil {
		mirror.Host = strings.ToLower(mirror.Host)
	}
	switch {
	case err != nil || mirror.Scheme != "https" && mirror.Scheme != "http" || !isServer(mirror) || mirror.RawQuery != "" || mirror.Fragment != "":
		return "", problem.New("this is not a mirror's URL", "write it as in https://mirror.example.com, or with a project's path after that")
	case mirror.User != nil:
		return "", problem.New("the URL holds credentials", "give the mirror's host a [[registries]] of its own, with credentials from secrets/")
	}
	project := strings.TrimPrefix(path.Clean("/"+mirror.Path)+"/", "/v2/")
	mirror.Path, mirror.RawPath = "", ""
	if project = strings.Trim(project, "/"); project != "" {
		mirror.Path = "/v2/" + project
	}
	return mirror.String(), nil
}

// readRegistries leaves out the credentials in a checkout that has no secrets/. An apply from there keeps the cluster's.
func (s settings) readRegistries() (registries []clusterspec.Registry, _ error) {
	var problems problem.List
	size := 0
	for _, r := range s.registries {
		registry := clusterspec.Registry{Name: r.name, Mirrors: r.mirrors}
		var err error
		registry.CA, err = readBundle(r.ca)
		problems.Add(err)
		registry.LacksCredentials = r.credentials.name != "" && absent(s.beside(secretsDir))
		if r.credentials.name != "" && !registry.LacksCredentials {
			registry.User, registry.Password, err = readCredentials(r.credentials, "USER:PASSWORD")
			problems.Add(err)
		}
		registries, size = append(registries, registry), size+len(registry.CA)+len(registry.Password)
	}
	if size > maxRegistriesSize {
		problems.Add(problem.Problem{File: s.path, Field: "registries", Cause: fmt.Sprintf("their files are past the limit of %d KiB", maxRegistriesSize>>10),
			Remedy: "keep only the CA that signed each registry in its ca_file"})
	}
	return registries, problems.Err()
}

func readCredentials(file fileName, form string) (user, password string, err error) {
	path, err := file.path()
	if err != nil {
		return "", "", err
	}
	text, err := textfile.Read(path, 64<<10)
	if err != nil {
		return "", "", file.problem(err)
	}
	user, password, _ = strings.Cut(strings.TrimSpace(string(text)), ":")
	if user == "" || password == "" || strings.ContainsFunc(user+password, unicode.IsControl) || strings.HasPrefix(password, " ") {
		return "", "", problem.Problem{File: path, Line: 1, Cause: "it is not one line of " + form, Remedy: "write that, with no space after the colon"}
	}
	return user, password, nil
}
