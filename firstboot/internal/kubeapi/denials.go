package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/kube/apilist"
)

// IsRevoked reports whether a request was denied because the node's name is revoked.
func IsRevoked(err error) bool { return deniedFor(err, clusterstate.RevokedNodeReason) }

// IsReplaced reports whether a request was denied because the cluster does not list the
// certificate for the machine that has the node's name.
func IsReplaced(err error) bool { return deniedFor(err, clusterstate.ReplacedNodeReason) }

func deniedFor(err error, reason string) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), reason)
}

// Identity is a user as an API server sees it after authentication.
type Identity struct {
	User   string              `json:"user"`
	Groups []string            `json:"groups,omitempty"`
	Extra  map[string][]string `json:"extra,omitempty"`
}

// Denies reports whether an authorizer denies a user outright. A user who only lacks rights is not denied.
func (c *Client) Denies(ctx context.Context, who Identity) (bool, error) {
	var request struct {
		Spec struct {
			Identity
			Attributes struct {
				Verb string `json:"verb"`
				Path string `json:"path"`
			} `json:"nonResourceAttributes"`
		} `json:"spec"`
	}
	request.Spec.Identity = who
	request.Spec.Attributes.Verb = "get"
	request.Spec.Attributes.Path = "/version"
	body, err := json.Marshal(request)
	if err != nil {
		return false, err
	}
	var reply struct {
		Status struct {
			Denied bool `json:"denied"`
		} `json:"status"`
	}
	err = c.do(ctx, c.rest.Post().AbsPath("/apis/authorization.k8s.io/v1/subjectaccessreviews").
		SetHeader("Content-Type", "application/json").Body(body), &reply)
	return reply.Status.Denied, err
}

// Denial returns why the latest denied certificate request that user made for a node was
// denied, or "" if there is none.
func (c *Client) Denial(ctx context.Context, node, user string) (string, error) {
	type request struct {
		Metadata struct {
			Created string `json:"creationTimestamp"`
		} `json:"metadata"`
		Spec struct {
			Username string `json:"username"`
		} `json:"spec"`
		Status struct {
			Conditions []Condition `json:"conditions"`
		} `json:"status"`
	}
	requests, err := apilist.All[request](ctx, func() *rest.Request {
		return c.rest.Get().AbsPath("/apis/certificates.k8s.io/v1/certificatesigningrequests").
			Param("labelSelector", clusterstate.DeniedNodeLabel+"="+node).MaxRetries(0)
	})
	if err != nil {
		return "", c.explain(err)
	}
	var reason, latest string
	for _, item := range requests {
		i := slices.IndexFunc(item.Status.Conditions, func(c Condition) bool { return c.Type == "Denied" })
		if i >= 0 && item.Spec.Username == user && item.Metadata.Created >= latest {
			reason, latest = item.Status.Conditions[i].Message, item.Metadata.Created
		}
	}
	return reason, nil
}

// RegistrationRefusal returns why the cluster would refuse to create this Node, or "" if it
// would not. It creates nothing.
func (c *Client) RegistrationRefusal(ctx context.Context, name string) (string, error) {
	node, err := json.Marshal(metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: name}})
	if err != nil {
		return "", err
	}
	err = c.do(ctx, c.rest.Post().AbsPath("/api/v1/nodes").Param("dryRun", metav1.DryRunAll).
		SetHeader("Content-Type", "application/json").Body(node), &struct{}{})
	var status apierrors.APIStatus
	switch {
	case apierrors.IsAlreadyExists(err):
		return "", nil
	case (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)) && errors.As(err, &status):
		return status.Status().Message, nil
	}
	return "", err
}
