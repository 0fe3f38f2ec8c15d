package manifest

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
	"imgbuild/pkg/nodeconfig"
)

// imageUse is one place where an object names a container image.
type imageUse struct {
	name string
	// alwaysPulls says that the kubelet asks the registry even if the node has the image.
	alwaysPulls bool
}

// images finds containers at any depth, so that the pod templates of operators' kinds count too.
func (o object) images() []imageUse {
	spec := o.workloadSpec()
	uses := imagesIn("", spec)
	// Many operators take their program's image in this field.
	if strings.Contains(textOf(spec, "image"), "/") && strings.Contains(path.Base(textOf(spec, "image")), ":") {
		uses = append(uses, imageUse{name: textOf(spec, "image")})
	}
	return slices.DeleteFunc(uses, func(use imageUse) bool {
		return use.name == "" || strings.HasPrefix(use.name, nodeconfig.ImageRepository+"/")
	})
}

func (o object) lacksAnImage() bool {
	return slices.ContainsFunc(imagesIn("", o.workloadSpec()), func(use imageUse) bool { return use.name == "" })
}

// workloadSpec is nil for a definition, whose schema only describes containers.
func (o object) workloadSpec() map[string]any {
	var whole struct{ Spec map[string]any }
	if o.kind != "CustomResourceDefinition" {
		_ = json.Unmarshal(o.text, &whole) // A spec that is no mapping has no containers.
	}
	return whole.Spec
}

func imagesIn(key string, value any) (uses []imageUse) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			uses = append(uses, imagesIn(key, item)...)
		}
	case map[string]any:
		switch key {
		case "containers", "initContainers":
			return []imageUse{newUse(textOf(value, "image"), textOf(value, "imagePullPolicy"))}
		case "volumes":
			volume, isImage := value["image"].(map[string]any)
			if !isImage {
				return nil
			}
			return []imageUse{newUse(textOf(volume, "reference"), textOf(volume, "pullPolicy"))}
		}
		for _, inner := range slices.Sorted(maps.Keys(value)) {
			uses = append(uses, imagesIn(inner, value[inner])...)
		}
	}
	return uses
}

func newUse(name, policy string) imageUse {
	isLatest := strings.HasSuffix(name, ":latest") || !strings.Contains(path.Base(name), ":")
	return imageUse{name, policy == string(corev1.PullAlways) || policy == "" && isLatest}
}

// Images returns each container image that the objects name, once and in order.
func (s *Set) Images() ([]string, error) {
	var problems problem.List
	written := map[string]string{}
	for _, o := range s.objects {
		for _, use := range o.images() {
			full, err := container.FullName(use.name)
			if err != nil {
				problems.Add(o.at(err))
			}
			written[full] = cmp.Or(written[full], use.name)
		}
	}
	return slices.Sorted(maps.Values(written)), problems.Err()
}
