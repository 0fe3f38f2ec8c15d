// Package chart fetches, pins and renders Helm charts, with Helm's own library. It asks no cluster.
package chart

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"path"
	"slices"
	"sort"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
)

// Release is one use of a chart.
type Release struct {
	Name, Namespace string
	// Path is a folder or an archive. Unless Version is empty, the chart must have that.
	Path, Version string
	// APIs are the cluster's further groups and kinds, in the form of .Capabilities.APIVersions.
	APIs []string

	// publicValues are values with stand-ins for those from secrets/.
	values, publicValues [][]byte
}

// Render returns objects in JSON, one on each line, by the path of their template. It refuses a chart whose output changes by itself: each apply
// would replace such a password, and lock the application out of its own data.
func (r *Release) Render(ctx context.Context) (map[string]string, error) {
	files, err := r.renderOnce(ctx, r.values)
	if err != nil {
		return nil, r.withoutSecrets(ctx, err)
	}
	again, err := r.renderOnce(ctx, r.values)
	if err != nil {
		return nil, r.withoutSecrets(ctx, err)
	}
	var changing []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name] != again[name] && !isOnlyTests(files[name]) {
			changing = append(changing, name)
		}
	}
	if len(changing) > 0 {
		return nil, problem.Errorf("the chart makes random content, such as a password or a certificate, in %s, and each apply would replace it", strings.Join(changing, ", ")).
			WithRemedy("give that value in a values file in secrets/, or have the chart use a Secret of your own")
	}
	return files, nil
}

// isOnlyTests holds for a template of hooks that are never applied, which often have random names.
func isOnlyTests(text string) bool {
	return !slices.ContainsFunc(slices.Collect(strings.Lines(text)), func(object string) bool { return !clusterspec.IsSkippedHook([]byte(object)) })
}

// renderOnce loads everything anew, as Helm changes the chart and the values.
func (r *Release) renderOnce(ctx context.Context, valueFiles [][]byte) (map[string]string, error) {
	// Helm's warnings quote values.
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	loaded, err := r.load()
	if err != nil {
		return nil, err
	}
	values := common.Values{}
	for _, text := range valueFiles {
		more, err := loader.LoadValues(bytes.NewReader(text))
		if err != nil {
			return nil, explain("its values cannot be read", err, "write them as a plain YAML mapping")
		}
		values = loader.MergeMaps(values, more)
	}
	capabilities := common.DefaultCapabilities.Copy()
	version, err := common.ParseKubeVersion("v" + stack.Default().Kubernetes)
	if err != nil {
		return nil, err
	}
	capabilities.KubeVersion, capabilities.APIVersions = *version, append(builtInAPIs(), r.APIs...)
	if needed := loaded.Metadata.KubeVersion; needed != "" && !chartutil.IsCompatibleRange(needed, version.String()) {
		return nil, problem.Errorf("the chart is for Kubernetes %.80q, and not for %s", needed, version).WithRemedy("use another version of the chart")
	}
	const remedy = "correct its values files"
	if err := chartutil.ProcessDependencies(loaded, values); err != nil {
		return nil, explain("its dependencies cannot be worked out", err, remedy)
	}
	options := common.ReleaseOptions{Name: r.Name, Namespace: r.Namespace, Revision: 1, IsInstall: true}
	all, err := commonutil.ToRenderValues(loaded, values, options, capabilities)
	if err != nil {
		return nil, explain("the chart refuses its values", err, remedy)
	}
	files, err := engine.Engine{}.RenderWithContext(ctx, loaded, all)
	if err != nil {
		return nil, explain("the chart cannot be rendered", err, remedy+", or that template")
	}
	maps.DeleteFunc(files, func(name, text string) bool { return path.Base(name) == "NOTES.txt" || strings.TrimSpace(text) == "" })
	for _, definition := range loaded.CRDObjects() {
		files[definition.Filename] = string(definition.File.Data)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name], err = toJSONLines(files[name]); err != nil {
			return nil, explain("what "+name+" renders to is not valid YAML", err, remedy+", or that template")
		}
	}
	return files, nil
}

// toJSONLines reads a template's output as Helm does. Published charts rely on that: they repeat keys, and write
// "---" with no line break after it.
func toJSONLines(text string) (string, error) {
	var lines strings.Builder
	documents := releaseutil.SplitManifests(text)
	order := releaseutil.BySplitManifestsOrder(slices.Collect(maps.Keys(documents)))
	sort.Sort(order)
	for _, key := range order {
		object, err := yaml.YAMLToJSON([]byte(documents[key]))
		if err != nil {
			return "", err
		}
		if string(object) != "null" {
			lines.Write(append(object, '\n'))
		}
	}
	return lines.String(), nil
}

// builtInAPIs lists what a cluster serves by default. Helm's own list lacks the kinds, and has versions that are gone.
func builtInAPIs() (apis []string) {
	for kind := range scheme.Scheme.AllKnownTypes() {
		if !strings.Contains(kind.Version, "alpha") && !strings.Contains(kind.Version, "beta") {
			apis = append(apis, kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
		}
	}
	apis = append(apis, "apiregistration.k8s.io/v1", "apiregistration.k8s.io/v1/APIService",
		"apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1/CustomResourceDefinition")
	return slices.Compact(slices.Sorted(slices.Values(apis)))
}

func (r *Release) load() (*helmchart.Chart, error) {
	loaded, err := loader.Load(r.Path)
	if err != nil {
		return nil, explain("this is not a Helm chart", err, "name a folder with a Chart.yaml, or an archive from 'helm package'")
	}
	switch about := loaded.Metadata; {
	case about.Type == "library":
		return nil, problem.New("this is a library chart, which installs nothing", "name a chart that uses it")
	case r.Version != "" && !isSameVersion(about.Version, r.Version):
		return nil, problem.Errorf("the chart has the version %.80q, and not %.80q", about.Version, r.Version).WithRemedy("correct version, or the source")
	}
	for _, needed := range loaded.Metadata.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(c *helmchart.Chart) bool { return c.Name() == needed.Name }) {
			return nil, problem.Errorf("the chart lacks its dependency %.80q", needed.Name).WithRemedy("run 'helm dependency build' in its folder")
		}
	}
	return loaded, nil
}

func isSameVersion(a, b string) bool { return strings.TrimPrefix(a, "v") == strings.TrimPrefix(b, "v") }

func explain(cause string, err error, remedy string) error {
	return problem.New(fmt.Sprintf("%s (%.600s)", cause, strings.Join(strings.Fields(err.Error()), " ")), remedy)
}
