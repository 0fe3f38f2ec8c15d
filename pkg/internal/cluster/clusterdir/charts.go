package clusterdir

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/chart"
	"imgbuild/pkg/internal/cluster/manifest"
	"imgbuild/pkg/internal/input/tomlfile"
)

// chartsLockFile pins the charts that come from a repository or a registry.
const chartsLockFile = "charts.lock"

// fetchTimeout bounds the downloads of all charts.
const fetchTimeout = 5 * time.Minute

type chartTable struct {
	Name      string   `toml:"name"`
	Source    string   `toml:"source"`
	Chart     string   `toml:"chart"`
	Version   string   `toml:"version"`
	Namespace string   `toml:"namespace"`
	Values    []string `toml:"values"`
	// SiteValues is for a shared chart. It names files in each site's directory, which need not have them.
	SiteValues []string `toml:"site_values"`
}

type chartSettings struct {
	name, namespace string
	// remote has no URL for a chart in the directory.
	remote     chart.Remote
	source     fileName
	values     []fileName
	siteValues []string
}

func checkCharts(d *tomlfile.Decoder, tables []chartTable) (charts []chartSettings) {
	label := func(text string) (string, error) {
		if len(validation.IsDNS1123Label(text)) > 0 || len(text) > 53 {
			return "", problem.Errorf("%.80q is not a name that Helm takes", text).WithRemedy("use up to 53 lower-case letters, digits and inner hyphens")
		}
		return text, nil
	}
	seen := tomlfile.Seen{}
	for i := range tables {
		t := &tables[i]
		named := d.Required(t, "name", &t.Name, label)
		sourced := d.Required(t, "source", &t.Source, chart.CheckSource)
		d.Optional(&t.Namespace, label)
		if !named || !sourced {
			continue
		}
		d.Unique(seen, "the chart "+t.Name, &t.Name)
		c := chartSettings{name: t.Name, namespace: cmp.Or(t.Namespace, "default"), source: fileNameAt(d, &t.Source)}
		c.remote.Version = t.Version
		if chart.IsRemote(t.Source) {
			c.remote.URL = t.Source
		}
		if chart.IsRepository(t.Source) {
			c.remote.Chart = cmp.Or(t.Chart, t.Name)
		} else if t.Chart != "" {
			d.Fail(&t.Chart, "this picks a chart in a repository, and the source is none", "remove it")
		}
		if chart.IsRemote(t.Source) && !strings.HasSuffix(t.Source, ".tgz") {
			if !d.Required(t, "version", &t.Version, chart.CheckVersion) {
				continue
			}
		}
		for j := range t.Values {
			c.values = append(c.values, fileNameAt(d, &t.Values[j]))
		}
		if c.siteValues = t.SiteValues; len(t.SiteValues) > 0 && filepath.Base(d.File) == settingsFile {
			d.Fail(&t.SiteValues, "this is for a chart in the shared folder's "+sharedChartsFile, "name the files under values")
		}
		charts = append(charts, c)
	}
	return charts
}

// renderCharts adds each chart's objects to set. A chart sees the kinds that the manifests and earlier charts define.
func (s settings) renderCharts(set *manifest.Set, registries []clusterspec.Registry) (*chart.Lock, error) {
	lock, err := chart.ReadLock(s.beside(chartsLockFile))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	var problems problem.List
	for _, c := range s.charts {
		files, err := c.render(ctx, lock, registries, set.DefinedAPIs())
		problems.Add(err)
		if err == nil {
			set.AddChart(c.name, c.namespace, files, c.source.problem)
		}
	}
	return lock, problems.Err()
}

func (c chartSettings) render(ctx context.Context, lock *chart.Lock, registries []clusterspec.Registry, apis []string) (map[string]string, error) {
	release := chart.Release{Name: c.name, Namespace: c.namespace, Version: c.remote.Version, APIs: apis}
	for _, file := range c.values {
		path, err := file.path()
		if err != nil {
			return nil, err
		}
		text, err := textfile.Read(path, maxFileSize)
		if err != nil {
			return nil, file.problem(err)
		}
		if err := release.AddValues(path, text, file.isSecret()); err != nil {
			return nil, err
		}
	}
	var err error
	if c.remote.URL == "" {
		release.Path, err = c.source.path()
	} else if release.Path, err = lock.Fetch(ctx, c.remote, registries); err != nil {
		err = c.source.problem(err)
	}
	if err != nil {
		return nil, err
	}
	files, err := release.Render(ctx)
	if err != nil {
		return nil, c.source.problem(err)
	}
	return files, nil
}
