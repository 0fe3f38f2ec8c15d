package diff

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// summary is an image's things, by part and name.
type summary map[string]values

func summarise(imagePath string) (summary, error) {
	info, embedded, err := image.Read(imagePath)
	if err != nil {
		return nil, err
	}
	s := summary{}
	for _, part := range parts {
		s[part] = values{}
	}
	s["image"].add("format", info.Format)
	s["image"].add("config", info.ConfigState(embedded))
	if !info.Foreign() {
		err = s.addSystem(info)
	}
	if err == nil && len(embedded) > 0 {
		err = s.addConfig(embedded)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", imagePath, err)
	}
	return s, nil
}

func (s summary) addSystem(info image.Info) error {
	s["image"].add("commit", info.Commit)
	for _, pkg := range info.Packages {
		s["packages"].add(pkg.Name, pkg.Version)
	}
	for _, program := range info.Programs {
		s["programs"].add(program.Name, strings.TrimSpace(program.Version+" sha256:"+program.SHA256))
	}
	for _, container := range info.Image.Containers {
		s["containers"].add(container.Name, container.Digest)
	}
	for part, names := range map[string][]string{"units": info.Units, "users": info.Users, "groups": info.Groups} {
		for _, name := range names {
			s[part].add(name, "")
		}
	}
	for path, entry := range info.Paths {
		switch {
		case entry.Directory:
			s["paths"].add(path, "directory")
		case entry.Link != "":
			s["paths"].add(path, "link to "+entry.Link)
		default:
			s["paths"].add(path, "file")
		}
	}
	about := info.Image
	about.Containers = nil
	return addFields(s["image"], about, personalize.MaskImage(about))
}

func (s summary) addConfig(embedded []byte) error {
	node, found, err := personalize.NodeConfig(embedded)
	if err == nil && found {
		err = addFields(s["node"], node, personalize.MaskNodeConfig(node))
	}
	cluster, clusterErr := personalize.ClusterDataOf(embedded)
	if err := errors.Join(err, clusterErr); err != nil {
		return err
	}
	masked, err := ignition.Masked(embedded)
	if err != nil {
		return err
	}
	spec, err := ignition.Decode(embedded)
	if err != nil {
		return err
	}
	spec.Ignition.Version = "" // Decode has made it the newest.
	err = errors.Join(addFields(s["cluster"], cluster, cluster), addFields(s["ignition"], spec, masked))
	// The part "node" tells that file field by field.
	maps.DeleteFunc(s["ignition"], func(name string, _ value) bool {
		return strings.HasPrefix(name, "storage.files["+nodeconfig.ConfigPath+"].contents.")
	})
	return err
}

// addFields adds each field of the masked form, with what it stands for.
func addFields[T, Masked any](to values, actual T, masked Masked) error {
	actualJSON, actualErr := json.Marshal(actual)
	maskedJSON, maskedErr := json.Marshal(masked)
	behind, shown := fields{}, fields{}
	behind.flatten("", actualJSON)
	shown.flatten("", maskedJSON)
	for name, text := range shown {
		to[name] = value{actual: behind[name] + "\n" + text, shown: text}
	}
	return errors.Join(actualErr, maskedErr)
}
