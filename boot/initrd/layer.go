package initrd

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/text/problem"
)

// layer returns a config that has Ignition merge the outside configs, then the one at url,
// over the embedded one. Unlike Ignition's base.d, this honours the embedded config's
// remote references, and uses its CAs, proxy and timeouts to fetch the others.
func layer(embedded []byte, outside [][]byte, url string) ([]byte, error) {
	if len(outside) == 0 && url == "" {
		return embedded, nil
	}
	base, err := parseConfig(embedded)
	if err != nil {
		return nil, err
	}
	top := types.Config{Ignition: base.Ignition}
	top.Ignition.Version = types.MaxVersion.String()
	top.Ignition.Config = types.IgnitionConfig{}
	var sources []string
	for _, config := range append([][]byte{embedded}, outside...) {
		sources = append(sources, "data:;base64,"+base64.StdEncoding.EncodeToString(config))
	}
	if len(embedded) == 0 {
		sources = sources[1:]
	}
	if url != "" {
		sources = append(sources, url)
	}
	// Ignition refuses a list that names one source twice.
	seen := map[string]bool{}
	for _, source := range sources {
		if !seen[source] {
			top.Ignition.Config.Merge = append(top.Ignition.Config.Merge, types.Resource{Source: &source})
		}
		seen[source] = true
	}
	return json.Marshal(top)
}

func parseConfig(data []byte) (types.Config, error) {
	var config types.Config
	if len(data) > 0 && json.Unmarshal(data, &config) != nil {
		return config, problem.New("the Ignition config is damaged", "personalize the image again")
	}
	return config, nil
}

// inlineFiles returns the files whose content is in the config itself, by path.
func inlineFiles(config types.Config) map[string][]byte {
	files := map[string][]byte{}
	for _, file := range config.Storage.Files {
		if content, err := inlineContent(file.Contents); err == nil && content != nil {
			files[file.Path] = content
		}
	}
	return files
}

func inlineContent(resource types.Resource) ([]byte, error) {
	if resource.Source == nil {
		return nil, nil
	}
	url, err := dataurl.DecodeString(*resource.Source)
	if err != nil {
		return nil, err
	}
	if resource.Compression == nil || *resource.Compression == "" {
		return url.Data, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(url.Data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, maxPlatformConfig))
}
