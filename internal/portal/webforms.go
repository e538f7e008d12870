package portal

// This file turns the page's forms into the built-in commands.

import (
	"context"
	"net/http"
	"strings"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/policy/access"
)

func (v *visit) postRequest(ctx context.Context, request *http.Request) response {
	wish := approval.Wish{Target: strings.TrimSpace(request.PostFormValue("target")), Reason: request.PostFormValue("reason")}
	if period := request.PostFormValue("for"); strings.TrimSpace(period) != "" {
		var err error
		if wish.Period, err = access.ParsePeriod(period); err != nil {
			return formResult(request, http.StatusUnprocessableEntity, "for how long: "+err.Error())
		}
	}
	view, err := v.approvals.Request(ctx, v.caller(), wish)
	return formAnswer(request, view, err)
}

// postAnswer returns the handler of a form that answers a request.
func postAnswer(operation answerOperation) func(*visit, context.Context, *http.Request) response {
	return func(v *visit, ctx context.Context, request *http.Request) response {
		view, err := operation(v.approvals, ctx, v.caller(), request.PostFormValue("id"), request.PostFormValue("reason"))
		return formAnswer(request, view, err)
	}
}

func formAnswer(request *http.Request, view approval.View, err error) response {
	if err != nil {
		return formResult(request, http.StatusUnprocessableEntity, err.Error())
	}
	text := describe(view)
	if view.Unconfirmed != nil {
		text += "; " + unconfirmed(view)
	}
	return formResult(request, http.StatusOK, text)
}

// formResult is a sentence for the page's script to show, or a page of its own for a browser without scripts.
func formResult(request *http.Request, status int, text string) response {
	switch {
	case request.Header.Get("Accept") == "text/plain":
		return response{status: status, body: []byte(sentence(text)), isText: true}
	case status == http.StatusOK:
		return page(status, "message", messageView{Title: "Done", Text: sentence(text), LinksBack: true})
	}
	return problem(status, sentence(text))
}
