package manifest

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/container"
)

// Advice names what will not work unless the site has something that the directory does not show.
// shipped are the images that the blueprints put into the OS.
func (s *Set) Advice(addOns clusterspec.AddOns, shipsAll bool, shipped []string) (notices problem.List) {
	storage, ingresses := s.classesOf("StorageClass"), s.classesOf("IngressClass")
	if !addOns.NoVolumes {
		storage.names, storage.hasDefault = append(storage.names, clusterstate.StorageClass), true
	}
	for _, o := range s.objects {
		if o.kind == "PersistentVolume" {
			var volume corev1.PersistentVolume
			_ = json.Unmarshal(o.text, &volume) // Here and below, the API server reports a malformed one.
			storage.names = append(storage.names, volume.Spec.StorageClassName)
		}
	}
	for _, o := range s.objects {
		for _, err := range slices.Concat(o.imageAdvice(shipsAll, shipped), o.claimAdvice(storage), o.ingressAdvice(ingresses)) {
			notices.Add(o.at(err))
		}
	}
	return notices
}

type classes struct {
	names      []string
	hasDefault bool
}

func (s *Set) classesOf(kind string) (found classes) {
	for _, o := range s.objects {
		if o.kind == kind {
			var class metav1.PartialObjectMetadata
			_ = json.Unmarshal(o.text, &class)
			found.names = append(found.names, o.name)
			found.hasDefault = found.hasDefault || kubeclient.IsDefaultClass(class.ObjectMeta) ||
				class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
		}
	}
	return found
}

func (o object) imageAdvice(shipsAll bool, shipped []string) (advice []error) {
	var missing []string
	for _, use := range o.images() {
		isShipped := shipsAll || slices.ContainsFunc(shipped, func(name string) bool { return container.SameName(name, use.name) })
		if isShipped && use.alwaysPulls {
			advice = append(advice, problem.Errorf("%s pulls %.200q at each start, although the OS has it", o, use.name).
				WithRemedy("to start without a registry, set imagePullPolicy: IfNotPresent"))
		} else if !isShipped && !slices.Contains(missing, use.name) {
			missing = append(missing, use.name)
		}
	}
	if len(missing) > 0 {
		advice = append(advice, problem.Errorf("%s needs a registry for %.400s, which the OS does not ship", o, strings.Join(missing, ", ")).
			WithRemedy("for a site without one, set ship_images = true in cluster.toml"))
	}
	return advice
}

func (o object) claimAdvice(storage classes) (advice []error) {
	var whole struct {
		Spec struct {
			corev1.PersistentVolumeClaimSpec
			VolumeClaimTemplates []corev1.PersistentVolumeClaim
		}
	}
	if o.kind != "PersistentVolumeClaim" && o.kind != "StatefulSet" {
		return nil
	}
	_ = json.Unmarshal(o.text, &whole)
	claims := whole.Spec.VolumeClaimTemplates
	if o.kind == "PersistentVolumeClaim" {
		claims = []corev1.PersistentVolumeClaim{{Spec: whole.Spec.PersistentVolumeClaimSpec}}
	}
	for _, claim := range claims {
		switch class := claim.Spec.StorageClassName; {
		case class == nil && !storage.hasDefault && !slices.Contains(storage.names, ""):
			advice = append(advice, problem.Errorf("%s claims a volume with no class, and the directory has no default StorageClass", o).
				WithRemedy("add one, or remove volumes = false from cluster.toml"))
		case class != nil && !slices.Contains(storage.names, *class):
			advice = append(advice, problem.Errorf("%s claims a volume of the class %.100q, which the directory does not have", o, *class).
				WithRemedy("add that StorageClass, or leave storageClassName out for the default"))
		}
	}
	return advice
}

func (o object) ingressAdvice(known classes) []error {
	if o.kind != "Ingress" || o.group != networkingv1.GroupName {
		return nil
	}
	var ingress networkingv1.Ingress
	_ = json.Unmarshal(o.text, &ingress)
	switch class := ingress.Spec.IngressClassName; {
	case len(known.names) == 0:
		return []error{problem.Errorf("%s has no controller, as the directory has no IngressClass", o).WithRemedy("add an ingress controller, such as Traefik's chart")}
	case class != nil && !slices.Contains(known.names, *class):
		return []error{problem.Errorf("%s has no controller, as the directory has no IngressClass %.100q", o, *class).WithRemedy("use %s", strings.Join(known.names, " or "))}
	}
	return nil
}
