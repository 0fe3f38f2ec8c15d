package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
)

// Explain turns a failed request into a cause and a remedy. Other errors pass unchanged.
func (a *API) Explain(err error) error {
	var verification *tls.CertificateVerificationError
	var transport *url.Error
	var answer *apierrors.StatusError
	switch server := a.server.Server; {
	case errors.As(err, &verification):
		return problem.Errorf("%s is not this cluster's API server (%w)", server, verification.Err).
			WithRemedy("check the endpoint, and the clocks of both machines")
	case errors.As(err, &transport):
		return problem.Errorf("cannot reach the API server at %s (%w)", server, transport.Err).
			WithRemedy("check that the control plane is up and that this machine has a route to it")
	case errors.As(err, &answer):
		return a.refusal(int(answer.ErrStatus.Code), answer.ErrStatus.Message)
	}
	return err
}

func (a *API) refusal(code int, message string) error {
	remedy := "if the control plane is still starting, try again in a minute"
	switch own := a.Certificate(); {
	case code != http.StatusUnauthorized && code != http.StatusForbidden:
	case own != nil && time.Now().After(own.NotAfter):
		remedy = "your kubeconfig expired on " + own.NotAfter.Format("2006-01-02 15:04 MST") + ", so ask an admin for a new one"
	case own != nil && strings.Contains(message, clusterstate.RevokedUserReason):
		return Refusal{Status: code, text: own.Subject.CommonName + ": " + clusterstate.RevokedUserReason}
	case own != nil && code == http.StatusForbidden && slices.Contains(own.Subject.Organization, clusterstate.Viewers):
		return Refusal{Status: code, text: "this needs the role admin, which " + own.Subject.CommonName + " lacks: ask an admin to run the command"}
	default:
		remedy = "use an admin's kubeconfig; " + remedy
	}
	text := fmt.Sprintf("the API server at %s answered with status %d %.300q: %s", a.server.Server, code, message, remedy)
	return Refusal{Status: code, text: text}
}

// Refusal is an error that the API server has answered with.
type Refusal struct {
	// Status is the HTTP status.
	Status int
	text   string
}

func (r Refusal) Error() string { return r.text }
