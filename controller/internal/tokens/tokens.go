// Package tokens makes the bootstrap tokens that enrolment hands out, and checks those that
// operators have made.
package tokens

import (
	"context"
	"crypto/subtle"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"imgbuild/controller/internal/admission"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/kubeclient"
)

const (
	// EnrolledGroup is the group of the tokens from enrolment. kubeadm's auto-approval bindings do
	// not name it, so these tokens gain nothing in the moment that those exist.
	EnrolledGroup = "system:bootstrappers:imgbuild:enrolled"
	// JoinGroup is the group of the tokens from 'imgbuild cluster token' and from kubeadm.
	JoinGroup = "system:bootstrappers:kubeadm:default-node-token"

	lifetime = 15 * time.Minute
	// leastLeft is the time that a token must have left to be handed out again.
	leastLeft = 10 * time.Minute

	deviceAnnotation = "imgbuild/device"
)

// ErrIDTaken means that another token happens to have the ID.
var ErrIDTaken = errors.New("another bootstrap token has the same ID")

// IsFresh reports whether a token is worth handing out again: no key has used it, and it has time left.
func IsFresh(bootstrap clusterstate.Bootstrap, now time.Time) bool {
	return bootstrap.TokenID != "" && bootstrap.KeyDigest == "" && bootstrap.Expires.Sub(now) > leastLeft && bootstrap.Expires.Sub(now) <= lifetime+time.Minute
}

// Plan chooses a token's ID and end. Ensure makes it, once a record has them.
func Plan(now time.Time) (clusterstate.Bootstrap, error) {
	text, err := bootstraputil.GenerateBootstrapToken()
	id, _, _ := strings.Cut(text, ".")
	return clusterstate.Bootstrap{TokenID: id, Expires: now.Add(lifetime).UTC().Truncate(time.Second)}, err
}

// Ensure returns the text of a record's token. Replicas that race get the same one.
func Ensure(ctx context.Context, client *kubeclient.Client, record clusterstate.Machine) (string, error) {
	text, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return "", err
	}
	id := record.Bootstrap.TokenID
	_, private, _ := strings.Cut(text, ".")
	secrets, name := client.Secrets(metav1.NamespaceSystem), bootstraputil.BootstrapTokenSecretName(id)
	// It cannot sign, or cluster-info would gain a signature for each machine.
	secret, err := secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{deviceAnnotation: record.DeviceID}},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenIDKey:               id,
			bootstrapapi.BootstrapTokenSecretKey:           private,
			bootstrapapi.BootstrapTokenDescriptionKey:      "Made by the enrolment of " + record.Name + ".",
			bootstrapapi.BootstrapTokenExpirationKey:       record.Bootstrap.Expires.Format(time.RFC3339),
			bootstrapapi.BootstrapTokenExtraGroupsKey:      EnrolledGroup,
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		secret, err = secrets.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return "", err
	}
	if secret.Annotations[deviceAnnotation] != record.DeviceID {
		return "", ErrIDTaken
	}
	return id + "." + string(secret.Data[bootstrapapi.BootstrapTokenSecretKey]), nil
}

// Delete ends a token. id may be empty, and the token may be gone.
func Delete(ctx context.Context, client *kubeclient.Client, id string) error {
	if id == "" {
		return nil
	}
	err := client.Secrets(metav1.NamespaceSystem).Delete(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Check returns the operator's token that text is, or nil if it is not good for joining.
func Check(ctx context.Context, client *kubeclient.Client, text string) (*admission.Token, error) {
	if !bootstraputil.IsValidBootstrapToken(text) {
		return nil, nil
	}
	id, private, _ := strings.Cut(text, ".")
	secret, err := fetch(ctx, client, id)
	if secret == nil || subtle.ConstantTimeCompare(secret.Data[bootstrapapi.BootstrapTokenSecretKey], []byte(private)) != 1 {
		return nil, err
	}
	return forJoining(secret, id, time.Now()), nil
}

// Find is Check for a token that the API server has authenticated.
func Find(ctx context.Context, client *kubeclient.Client, id string) (*admission.Token, error) {
	secret, err := fetch(ctx, client, id)
	if secret == nil {
		return nil, err
	}
	return forJoining(secret, id, time.Now()), nil
}

func fetch(ctx context.Context, client *kubeclient.Client, id string) (*corev1.Secret, error) {
	secret, err := client.Secrets(metav1.NamespaceSystem).Get(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return secret, nil
}

// forJoining asks of a Secret what the API server does, and that it is in the JoinGroup.
func forJoining(secret *corev1.Secret, id string, now time.Time) *admission.Token {
	field := func(key string) string { return string(secret.Data[key]) }
	if expiration := field(bootstrapapi.BootstrapTokenExpirationKey); expiration != "" {
		if end, err := time.Parse(time.RFC3339, expiration); err != nil || !now.Before(end) {
			return nil
		}
	}
	name, named := secret.Annotations[clusterstate.TokenNameAnnotation]
	if secret.Type != bootstrapapi.SecretTypeBootstrapToken || secret.DeletionTimestamp != nil || named && !admission.IsName(name) ||
		field(bootstrapapi.BootstrapTokenIDKey) != id || field(bootstrapapi.BootstrapTokenUsageAuthentication) != "true" ||
		!slices.Contains(strings.Split(field(bootstrapapi.BootstrapTokenExtraGroupsKey), ","), JoinGroup) {
		return nil
	}
	return &admission.Token{ID: id, Name: name}
}
