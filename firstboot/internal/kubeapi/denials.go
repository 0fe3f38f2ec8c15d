package kubeapi

import (
	"context"
	"encoding/json"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/internal/api/clusterstate"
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
	User  string              `json:"user"`
	Extra map[string][]string `json:"extra,omitempty"`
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
