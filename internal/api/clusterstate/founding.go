package clusterstate

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A founding is one start of an empty cluster. Two foundings from one cluster directory have the
// same keys and endpoint, and differ in their ID: the UID of the namespace kube-system. Every
// snapshot has that UID, and nobody can delete that namespace.
const (
	// FoundingPath is the object in the API that Foundings reads.
	FoundingPath = "/api/v1/namespaces/" + metav1.NamespaceSystem
	// ReplacedAnnotation, on that object, lists with commas the foundings whose data a restore has replaced.
	ReplacedAnnotation = "imgbuild/replaced-foundings"

	// EncryptedAnnotation, on that object, is the ID of the key that every Secret is encrypted with.
	EncryptedAnnotation = "imgbuild/secrets-encrypted-with"
	// No node name has an underscore, so no kubelet can get a serving certificate for such a host.
	foundingDomain = "._founding.imgbuild.invalid"
)

var foundingID = regexp.MustCompile(`^[0-9a-f-]{36}$`)

// Foundings returns the IDs of the foundings whose nodes a cluster takes. Its own is the first.
func Foundings(kubeSystem metav1.ObjectMeta) []string {
	ids := []string{string(kubeSystem.UID)}
	for id := range strings.SplitSeq(kubeSystem.Annotations[ReplacedAnnotation], ",") {
		if foundingID.MatchString(id) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// FoundingHost returns the DNS name that stands for a founding in an API server's certificate.
// It is never resolved.
func FoundingHost(id string) string { return id + foundingDomain }

// FoundingOfHost is the reverse of FoundingHost.
func FoundingOfHost(host string) (id string, found bool) {
	id, found = strings.CutSuffix(host, foundingDomain)
	return id, found && foundingID.MatchString(id)
}

// FoundingsOfHosts returns the foundings among a certificate's DNS names, in their order.
func FoundingsOfHosts(hosts []string) (ids []string) {
	for _, host := range hosts {
		if id, found := FoundingOfHost(host); found {
			ids = append(ids, id)
		}
	}
	return ids
}
