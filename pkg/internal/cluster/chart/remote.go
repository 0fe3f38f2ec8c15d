package chart

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
)

const (
	maxArchiveSize = 20 << 20
	maxIndexSize   = 100 << 20
	ociScheme      = "oci://"
	ociLayerType   = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

// Remote is a chart in a repository, in a registry, or at the URL of its archive.
type Remote struct {
	URL string `json:"source"`
	// Chart is its name in a repository.
	Chart   string `json:"chart,omitempty"`
	Version string `json:"version,omitempty"`
}

// IsRemote tells a URL from a path.
func IsRemote(source string) bool { return strings.Contains(source, "://") }

// IsRepository holds for a URL that has an index.yaml below it.
func IsRepository(source string) bool {
	return IsRemote(source) && !strings.HasPrefix(source, ociScheme) && !strings.HasSuffix(source, ".tgz")
}

// CheckSource does not quote the source, which may hold a password.
func CheckSource(source string) (string, error) {
	source = strings.TrimSpace(source)
	if !IsRemote(source) {
		return source, nil
	}
	switch address, err := url.Parse(source); {
	case err != nil || address.Host == "" || !slices.Contains([]string{"https", "http", "oci"}, address.Scheme):
		return "", problem.New("this is neither a path nor a URL of a chart", "write charts/NAME, https://HOST/REPOSITORY or oci://HOST/PATH/NAME")
	case address.Scheme == "http" && !container.IsThisMachine(address.Hostname()):
		return "", problem.New("anyone on the way could replace a chart that comes by plain HTTP", "use https://, or save the archive in the directory")
	case address.User != nil || address.RawQuery != "":
		return "", problem.New("the URL holds credentials or a query", "give its host a [[registries]] with credentials from secrets/")
	case address.Scheme == "oci" && strings.ContainsAny(address.Path, ":@"):
		return "", problem.New("the URL has a tag or a digest", "take that off, and give the tag as version")
	}
	return strings.TrimSuffix(source, "/"), nil
}

var exactVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$`)

// CheckVersion refuses a range, which would be another chart tomorrow.
func CheckVersion(version string) (string, error) {
	if !exactVersion.MatchString(version) {
		return "", problem.Errorf("%.80q is not one version", version).WithRemedy(`write it in full, as in "1.4.2"`)
	}
	return version, nil
}

func (r Remote) download(ctx context.Context, registries []clusterspec.Registry) ([]byte, error) {
	if name, isOCI := strings.CutPrefix(r.URL, ociScheme); isOCI {
		// A tag cannot have a plus sign, so Helm writes an underscore.
		return container.ReadArtifact(ctx, name+":"+strings.ReplaceAll(r.Version, "+", "_"), ociLayerType, maxArchiveSize, registries)
	}
	address, err := url.Parse(r.URL)
	if err == nil && IsRepository(r.URL) {
		address, err = r.findInIndex(ctx, address.JoinPath("index.yaml"), registries)
	}
	if err != nil {
		return nil, err
	}
	return get(ctx, address, maxArchiveSize, registries)
}

func (r Remote) findInIndex(ctx context.Context, address *url.URL, registries []clusterspec.Registry) (*url.URL, error) {
	text, err := get(ctx, address, maxIndexSize, registries)
	if err != nil {
		return nil, err
	}
	var index struct {
		Entries map[string][]struct {
			Version string   `json:"version"`
			URLs    []string `json:"urls"`
		} `json:"entries"`
	}
	if yaml.Unmarshal(text, &index) != nil || index.Entries == nil {
		return nil, problem.Errorf("%s is not a chart repository's index", address).WithRemedy("give the URL that 'helm repo add' takes")
	}
	var versions []string
	for _, entry := range index.Entries[r.Chart] {
		if isSameVersion(entry.Version, r.Version) && len(entry.URLs) > 0 {
			if strings.HasPrefix(entry.URLs[0], ociScheme) {
				return nil, problem.New("the repository keeps this chart in a registry", fmt.Sprintf("use %.200q as the source, without its tag", entry.URLs[0]))
			}
			return address.Parse(entry.URLs[0])
		}
		versions = append(versions, entry.Version)
	}
	if len(versions) > 0 {
		return nil, problem.Errorf("the repository has no version %s of %s", r.Version, r.Chart).WithRemedy("its first are %.200q", versions[:min(len(versions), 3)])
	}
	remedy := "set chart to the chart's name in the repository"
	if nearest, found := problem.Nearest(r.Chart, slices.Sorted(maps.Keys(index.Entries))); found {
		remedy += fmt.Sprintf(", perhaps %.80q", nearest)
	}
	return nil, problem.Errorf("the repository has no chart %q", r.Chart).WithRemedy("%s", remedy)
}

func get(ctx context.Context, address *url.URL, limit int64, registries []clusterspec.Registry) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	server := container.RegistryAt(address.Host, registries)
	if server.User != "" {
		request.SetBasicAuth(server.User, server.Password)
	}
	connections := container.NewTransport(server)
	defer connections.CloseIdleConnections()
	response, err := (&http.Client{Transport: container.HTTPSOnly(connections)}).Do(request)
	if err != nil {
		return nil, problem.Errorf("cannot fetch it (%w)", err).
			WithRemedy("check the URL and the network, give its host a [[registries]] with a ca_file, or save the archive in the directory")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, problem.Errorf("%s answers %s", address.Redacted(), http.StatusText(response.StatusCode)).
			WithRemedy("check the URL; for a private one, give its host a [[registries]] with credentials")
	}
	content, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, limit))
	if err != nil {
		return nil, problem.Errorf("cannot read %s, which may take %d MiB at most (%w)", address.Redacted(), limit>>20, err).WithRemedy("save the archive in the directory")
	}
	return content, nil
}
