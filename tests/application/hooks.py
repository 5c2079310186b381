def admin_token(values, http):
    http.get("/health").raise_for_status()
    return {"token": values["password"]}
